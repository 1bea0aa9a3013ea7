//! Writes to views of failed batches, whose storage was never written and may not be as asked for.

use linflow::{Batch, Device, DeviceMatrix, ErrorKind, Result};

use crate::common::{devices, failure};

#[tokio::test]
async fn an_item_of_a_batch_with_too_many_can_be_overwritten() -> Result<()> {
    for device in devices() {
        for index in [0, 1_000_000] {
            let mut item = Batch::<f64>::from_fn(device, 1 << 31, 2, 2, |_, _, _| 0.0)
                .item(index)
                .into_inner();
            assert_eq!(failure(item.ready().await), Some(ErrorKind::Shape));
            item.fill(3.0);
            item.resize(2, 3);
            let found = item.to_host().await?;
            assert_eq!(found.as_slice(), [3.0, 3.0, 3.0, 3.0, 0.0, 0.0], "{device}");
        }
    }
    Ok(())
}

/// Only on the CPU, where memory that is not touched costs nothing.
#[tokio::test]
async fn a_corner_of_an_item_that_is_too_large_can_be_overwritten() {
    const N: usize = 40_000;
    let device = Device::cpu();
    let batch = |rows, cols| Batch::<f32>::from_fn(&device, 2, rows, cols, |_, _, _| 0.0);
    let corner = |batch: &Batch<f32>| batch.item(1).block(N - 1, N - 1, 1, 1);
    let computed = corner(&(batch(N, 0) * batch(0, N)));
    let uploaded = corner(&batch(N, N));
    let corners: [DeviceMatrix<f32>; 2] = [computed.into(), uploaded.into()];
    for mut corner in corners {
        assert_eq!(failure(corner.ready().await), Some(ErrorKind::Shape));
        corner.fill(3.0);
        match corner.sum().await {
            Ok(sum) => assert_eq!(sum, 3.0),
            Err(error) => assert_eq!(error.kind(), ErrorKind::OutOfMemory),
        }
    }
}
