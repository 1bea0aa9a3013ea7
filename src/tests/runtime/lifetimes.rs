//! Dropping or forgetting anything is safe, does not wait, and gives memory back.

use std::mem;
use std::sync::Weak;

use futures::future::join_all;

use super::*;
use crate::tests::mock_backend::Hold;

#[test]
fn abandoned_work_does_not_write_to_memory_that_is_reused() {
    for forget in [false, true] {
        on_each(|device, controls| {
            let a = wait(diagonal(device, LARGE, 4.0)).unwrap();
            let b = wait(filled(device, LARGE, LARGE, 1.0)).unwrap();
            let hold = controls.hold(Hold::Lanes);
            let before = device.stats();
            let x = Llt::compute(&a, Side::Lower).solve(&b);
            eventually(|| device.stats().launches == before.launches + 2);
            if forget {
                mem::forget((x, a, b));
            } else {
                drop((x, a, b));
            }
            let bytes = (LARGE * LARGE * 8) as u64;
            assert!(
                device.stats().bytes_in_use >= 4 * bytes,
                "work in flight owns its memory"
            );
            let sevens: Vec<_> = (0..8).map(|_| filled(device, LARGE, LARGE, 7.0)).collect();
            eventually(|| device.stats().launches > before.launches + 2);
            drop(hold);
            let kept = if forget { 3 } else { 0 };
            eventually(|| device.stats().bytes_in_use == (8 + kept) * bytes);
            sevens
                .iter()
                .for_each(|matrix| assert_all(wait(matrix.to_host()), 7.0));
        });
    }
}

#[test]
fn a_reader_on_another_stream_keeps_a_dropped_matrix_alive() {
    on_each(|device, controls| {
        let (maker, reader) = (crate::Stream::new(device), crate::Stream::new(device));
        let x = wait(maker.run(|| filled(device, 4096, 1, 3.0))).unwrap();
        let large = wait(diagonal(device, LARGE, 4.0)).unwrap();
        let zeros = || maker.run(|| DeviceMatrix::<f64>::zeros(device, 4096, 1));
        let _loads_the_kernel = wait(zeros()).unwrap();
        // The factorization takes the reader to a lane, where it is held while the maker goes on.
        let hold = controls.hold(Hold::Lanes);
        let (_slow, dot) = reader.run(|| (Llt::compute(&large, Side::Lower), x.dot(&x)));
        drop(x);
        let _fresh = [(); 4].map(|()| wait(zeros()).unwrap());
        drop(hold);
        assert_eq!(wait(dot).unwrap(), 36_864.0);
    });
}

#[test]
fn uploads_outlive_their_sources() {
    on_each(|device, controls| {
        let hold = controls.hold(Hold::All);
        let uploads = [(1 << 20, 1.0), (1 << 20, 2.0), (100, 3.0), (100, 4.0)].map(|(n, value)| {
            (
                DeviceMatrix::from_slice(device, n, 1, &vec![value; n]),
                value,
            )
        });
        drop(hold);
        for (matrix, value) in uploads {
            assert_all(wait(matrix.to_host()), value);
        }
    });
}

#[test]
fn a_steady_loop_allocates_nothing_and_gives_everything_back() {
    on_each(|device, _| {
        let round = || {
            let results = wait(join_all((0..32).map(|_| solve(device, 24, 2.0))));
            results.into_iter().for_each(|x| assert_all(x, 2.0));
            eventually(|| device.stats().bytes_in_use == 0);
            device.stats()
        };
        let warm = round();
        assert!(warm.driver_allocations > 0 && warm.bytes_cached > 0);
        for _ in 0..10 {
            assert_eq!(round().driver_allocations, warm.driver_allocations);
        }
    });
}

#[test]
fn large_jobs_are_finished_before_more_are_begun() {
    on_each(|device, _| {
        let (n, jobs) = (1100, 40);
        let job = |_| {
            Llt::compute(DeviceMatrix::<f32>::identity(device, n), Side::Lower).log_determinant()
        };
        assert!(
            wait(join_all((0..jobs).map(job)))
                .into_iter()
                .all(|x| x.unwrap() == 0.0)
        );
        // Each matrix that was alive at the peak is an allocation, and a few more are not matrices.
        let allocations = device.stats().driver_allocations;
        assert!(allocations < jobs * 3 / 4, "{allocations} on {device}");
    });
}

#[test]
fn only_an_owned_matrix_without_clones_is_factored_in_place() {
    on_each(|device, _| {
        let bytes = 64 * 64 * 8;
        let a = wait(diagonal(device, 64, 4.0)).unwrap();
        let borrowed = wait(Llt::compute(&a, Side::Lower)).unwrap();
        let cloned = wait(Llt::compute(a.clone(), Side::Lower)).unwrap();
        assert_eq!(device.stats().bytes_in_use, 3 * bytes);
        let owned = wait(Llt::compute(a, Side::Lower)).unwrap();
        assert_eq!(device.stats().bytes_in_use, 3 * bytes);
        for llt in [borrowed, cloned, owned] {
            assert_eq!(wait(llt.l().to_host()).unwrap()[(63, 63)], 2.0);
        }
    });
}

#[test]
fn the_threads_finish_their_work_and_end_after_the_last_handle() {
    for backend in backends() {
        let (backend, controls) = Controlled::wrap(backend);
        let alive: Weak<_> = Arc::downgrade(&backend);
        let device = Device::start(backend, None);
        let hold = controls.hold(Hold::All);
        let x = solve(&device, LARGE, 6.0);
        drop(device);
        drop(hold);
        assert_all(wait(x), 6.0);
        eventually(|| alive.strong_count() == 0);
    }
}
