//! The order in which a GPU takes the rows of a triangle.

use crate::dense::Word;
use crate::sparse::structure::{Structure, on_host, upload};
use crate::{DeviceMatrix, Result};

#[derive(Clone)]
pub(crate) struct Schedule {
    pub is_upper: bool,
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
        let list = upload(structure.device(), list.len(), || list);
        list.ready().await.map(|()| Self {
            is_upper,
            levels,
            list,
        })
    }
}
