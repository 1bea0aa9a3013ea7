//! The order in which a GPU takes the rows of a triangle.

use crate::dense::Word;
use crate::sparse::host_work::{on_host, upload};
use crate::sparse::structure::Structure;
use crate::{Device, DeviceMatrix, Result};

#[derive(Clone)]
pub(crate) struct Schedule {
    pub(super) is_upper: bool,
    /// What a [`Triangle`](crate::ir::script::Triangle) has of these. The CPU needs no levels.
    pub(super) levels: u32,
    pub(super) list: DeviceMatrix<Word>,
}

impl Schedule {
    /// Finds the levels of a square pattern, on a worker thread.
    pub async fn new(structure: &Structure, is_upper: bool) -> Result<Self> {
        let (mut levels, mut list) = (0, vec![0]);
        if structure.device().is_gpu() {
            let pattern = structure.host().await?;
            (levels, list) = on_host(structure.work(), move || pattern.schedule(is_upper)).await?;
        }
        Self::upload(structure.device(), is_upper, levels, list).await
    }

    /// The schedule of a triangle in level order, from the first row of each level and the number of rows.
    pub async fn of_levels(device: &Device, starts: Vec<u32>) -> Result<Self> {
        Self::upload(device, false, starts.len() as u32 - 1, starts).await
    }

    async fn upload(device: &Device, is_upper: bool, levels: u32, list: Vec<u32>) -> Result<Self> {
        let list = upload(device, list.len(), || list);
        list.ready().await.map(|()| Self {
            is_upper,
            levels,
            list,
        })
    }
}
