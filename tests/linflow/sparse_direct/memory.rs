//! Factors count towards a device's memory.

use super::*;
use crate::common::own_devices;

const MIB: usize = 1 << 20;

fn in_use(device: &Device) -> usize {
    block_on(device.trim()).unwrap();
    device.stats().bytes_in_use as usize
}

#[test]
fn factors_are_counted_and_refused_past_the_limit() -> Result<()> {
    // Some 700,000 entries of a Cholesky factor, for 110,000 of the matrix.
    let host = sparse::<f64>(150 * 150, &torus(150, 0.5));
    let b = random(host.nrows(), 1, &mut Rng::with_seed(19));
    for device in block_on(own_devices())? {
        let a = block_on(SparseMatrix::from_host(&device, host.clone()))?;
        let on_b = block_on(upload(&device, &b))?;
        let before = in_use(&device);
        for kind in KINDS {
            let case = format!("{device}, {kind:?}");
            device.set_memory_limit(8 * MIB);
            let mut factor = Factor::new(kind, &a, Side::Lower);
            assert_eq!(factor.failure(), Some(ErrorKind::OutOfMemory), "{case}");
            assert!(in_use(&device) < before + 2 * MIB, "{case}");

            device.set_memory_limit(256 * MIB);
            factor.refactor(&a);
            assert_solves(&host, &factor.solve(&on_b), &b, &case);
            factor.assert_first_engine(&device, &case);
            let taken = in_use(&device) - before;
            assert!((5 * MIB..128 * MIB).contains(&taken), "{case}: {taken}");

            // They leave that much less for matrices, until they are dropped.
            device.set_memory_limit(taken + 4 * MIB);
            let matrix = || block_on(DeviceMatrix::<f64>::zeros(&device, MIB / 8, 4));
            assert_eq!(failure(matrix()), Some(ErrorKind::OutOfMemory), "{case}");
            drop(factor);
            matrix()?;
            assert_eq!(in_use(&device), before, "{case}");
        }
    }
    Ok(())
}

#[test]
fn our_own_elimination_stops_at_the_limit() {
    let (n, device) = (100 * 100, &Device::cpu());
    let mut triplets = torus(100, 0.0);
    triplets.extend((0..n).flat_map(|i| [(i, n, C64::ONE), (n, i, C64::ONE)]));
    let (a, b) = (
        sparse::<f64>(n + 1, &triplets),
        random(n + 1, 1, &mut Rng::with_seed(20)),
    );
    device.set_memory_limit(10 * MIB);
    assert_eq!(
        Factor::of(Kind::Lu, device, &a).failure(),
        Some(ErrorKind::OutOfMemory)
    );
    device.set_memory_limit(64 * MIB);
    let lu = Factor::of(Kind::Lu, device, &a);
    assert_solves(&a, &lu.solve(&upload(device, &b)), &b, "bordered");
    assert!(in_use(device) > 10 * MIB);
}

#[test]
fn a_solve_takes_fewer_columns_at_a_time_when_memory_is_short() -> Result<()> {
    let a = sparse::<f64>(1024, &torus(32, 0.5));
    let b = random(1024, 256, &mut Rng::with_seed(21));
    for device in block_on(own_devices())? {
        let (llt, on_b) = (
            Factor::of(Kind::Llt, &device, &a),
            block_on(upload(&device, &b))?,
        );
        assert_eq!(llt.failure(), None);
        // Room for x and for small blocks, but not for four vectors of that size.
        device.set_memory_limit(in_use(&device) + 9 * MIB);
        assert_solves(&a, &llt.solve(&on_b), &b, &device.to_string());
    }
    Ok(())
}
