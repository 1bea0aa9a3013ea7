//! `Batch`: gathers, scatters, segmented sums, tiles, reductions and writes in place.
//!
//! The elements are small whole numbers, so every sum is exact in any order.

use fastrand::Rng;
use futures::executor::block_on;
use linflow::{
    Batch, BatchLlt, Device, DeviceMatrix, ErrorKind, HostMatrix, Indices, Pairings, Result,
    Scalar, Side,
};

use crate::common::*;

#[test]
fn every_type_agrees_with_plain_loops() -> Result<()> {
    agrees::<f32>()?;
    agrees::<f64>()?;
    agrees::<linflow::Complex<f32>>()?;
    agrees::<C64>()
}

fn agrees<T: Scalar>() -> Result<()> {
    let rng = &mut Rng::with_seed(1);
    devices().iter().try_for_each(|device| {
        moves_and_sums::<T>(device, rng)?;
        tiles::<T>(device, rng)?;
        reductions::<T>(device, rng)?;
        writes_in_place::<T>(device, rng)
    })
}

type Items<T> = Vec<HostMatrix<T>>;

fn whole<T: Scalar>(count: usize, (m, n): (usize, usize), rng: &mut Rng) -> Items<T> {
    let mut element = |_, _| T::from_re_im(rng.i8(-3..=3).into(), rng.i8(-3..=3).into());
    (0..count).map(|_| from_fn(m, n, &mut element)).collect()
}

/// The items without gaps or, for an odd `form`, as the adjoints of blocks amid NaNs.
fn view<T: Scalar>(
    device: &Device,
    items: &Items<T>,
    (m, n): (usize, usize),
    form: usize,
) -> Batch<T> {
    if form.is_multiple_of(2) {
        return upload_batch(device, items, (m, n)).into_inner();
    }
    let element = |k: usize, i: usize, j: usize| match i > 0 && j < m {
        true => conj(items[k][(j, i - 1)]),
        false => nan(),
    };
    let padded = Batch::from_fn(device, items.len(), n + 1, m + 1, element);
    padded.block(1, 0, n, m).adjoint().into()
}

fn download<T: Scalar>(batch: &Batch<T>) -> Result<Items<T>> {
    let host = block_on(batch.to_host())?;
    (0..host.len()).map(|k| item(&host, k)).collect()
}

fn each<T: Scalar>(a: &HostMatrix<T>, b: &HostMatrix<T>, f: fn(T, T) -> T) -> HostMatrix<T> {
    from_fn(a.nrows(), a.ncols(), |i, j| f(a[(i, j)], b[(i, j)]))
}

fn moves_and_sums<T: Scalar>(device: &Device, rng: &mut Rng) -> Result<()> {
    // Sums of 32 and of 1,024 terms are the longest with one level and with two.
    let cases: [(&[usize], _); 9] = [
        (&[], (2, 2, 2)),
        (&[0, 0], (2, 1, 2)),
        (&[1], (1, 1, 1)),
        (&[3, 1], (0, 2, 2)),
        (&[3, 1], (2, 0, 2)),
        (&[32, 0, 5, 1], (3, 2, 4)),
        (&[0, 33, 2, 0], (9, 3, 9)),
        (&[1024, 7], (1, 2, 1)),
        (&[2, 1025, 0, 40], (2, 1, 3)),
    ];
    for (form, (lengths, (m, n, width))) in cases.into_iter().enumerate() {
        let terms = lengths
            .iter()
            .enumerate()
            .flat_map(|(k, &len)| [k].repeat(len));
        let (mut list, bound) = (Vec::from_iter(terms), lengths.len());
        rng.shuffle(&mut list);
        let indices = block_on(Indices::new(device, bound, list.iter().copied()))?;
        assert_eq!((indices.len(), indices.bound()), (list.len(), bound));
        let (few, many) = (
            whole::<T>(bound, (m, n), rng),
            whole::<T>(list.len(), (m, n), rng),
        );
        let case = format!("{device}, {lengths:?}");

        let gathered = view(device, &few, (m, n), form).gather(&indices);
        let expected = Vec::from_iter(list.iter().map(|&k| few[k].clone()));
        assert_eq!(download(&gathered)?, expected, "{case}");

        let on_many = view(device, &many, (m, n), form);
        let mut sums = vec![from_fn(m, n, |_, _| T::ZERO); bound];
        for (&k, term) in list.iter().zip(&many) {
            sums[k] = each(&sums[k], term, T::add);
        }
        assert_eq!(download(&on_many.segment_sums(&indices))?, sums, "{case}");

        let right = whole::<T>(5, (n, width), rng);
        let term = |&k| [k, rng.usize(..many.len()), rng.usize(..5)];
        let terms = Vec::from_iter(list.iter().map(term));
        let mut sums = vec![from_fn(m, width, |_, _| T::ZERO); bound];
        for &[k, i, j] in &terms {
            sums[k] = each(&sums[k], &product(&many[i], &right[j]), T::add);
        }
        let pairings = Pairings::new(device, [bound, many.len(), 5], terms);
        let found = on_many.sum_products(view(device, &right, (n, width), form / 2), &pairings);
        assert_eq!(download(&found)?, sums, "{case}");

        let places = rng.choose_multiple(0..many.len(), bound);
        let (mut target, mut expected) = (on_many.clone(), many.clone());
        let few = few[..places.len()].to_vec();
        for (&place, item) in places.iter().zip(&few) {
            expected[place] = item.clone();
        }
        let places = Indices::new(device, many.len(), places);
        target.scatter(&places, view(device, &few, (m, n), form / 2));
        assert_eq!(download(&target)?, expected, "{case}");
        assert_eq!(download(&on_many)?, many, "{case}");
    }
    Ok(())
}

fn tiles<T: Scalar>(device: &Device, rng: &mut Rng) -> Result<()> {
    let cases = [
        (0, 2, 2, 2),
        (1, 1, 1, 1),
        (1, 4, 2, 3),
        (5, 2, 3, 1),
        (3, 4, 2, 5),
    ];
    for (down, across, m, n) in cases {
        let items = whole::<T>(down * across, (m, n), rng);
        let element = |i: usize, j: usize| items[i / m + j / n * down][(i % m, j % n)];
        let matrix = from_fn(down * m, across * n, element);
        for form in 0..LAYOUTS {
            let cut = Batch::from_matrix(laid_out(device, &matrix, form), m, n);
            assert_eq!(download(&cut)?, items, "{device}, {form}");
            let joined = view(device, &items, (m, n), form).to_matrix(down);
            assert_eq!(block_on(joined.to_host())?.as_slice(), matrix.as_slice());
            assert_eq!(joined.nrows(), down * m);
        }
    }
    Ok(())
}

fn reductions<T: Scalar>(device: &Device, rng: &mut Rng) -> Result<()> {
    // A thread takes up to 16 elements, and a warp up to 2,048.
    let cases = [
        (0, 2, 2),
        (1, 2, 3),
        (3, 0, 2),
        (257, 4, 4),
        (9, 17, 1),
        (2, 64, 32),
        (3, 3, 683),
    ];
    for (form, (count, m, n)) in cases.into_iter().enumerate() {
        let (a, shared) = (whole::<T>(count, (m, n), rng), whole::<T>(1, (m, n), rng));
        let (x, y) = (view(device, &a, (m, n), form), upload(device, &shared[0]));
        let exact = [
            x.sum(),
            x.trace(),
            x.dot(&y),
            x.conjugate().cwise_mul(&y).sum(),
        ];
        let real = [x.squared_norm(), x.norm(), x.max_abs()].map(|x| x.cast::<T>());
        let mut found = Vec::new();
        for batch in exact.iter().chain(&real) {
            found.push(download(batch)?);
            assert_eq!((batch.len(), batch.shape()), (count, (1, 1)));
        }
        for (k, a) in a.iter().enumerate() {
            let elements = || a.as_slice().iter().map(|&x| wide(x));
            let pairs = elements().zip(shared[0].as_slice());
            let dot = pairs.map(|(x, &y)| x.conj() * wide(y)).sum();
            let squares: f64 = elements().map(|x| x.norm_sqr()).sum();
            let expected = [
                elements().sum(),
                (0..m.min(n)).map(|i| wide(a[(i, i)])).sum(),
                dot,
                dot,
                squares.into(),
                squares.sqrt().into(),
                elements().map(|x| x.norm()).fold(0.0, f64::max).into(),
            ];
            let found = Vec::from_iter(found.iter().map(|values| wide(values[k][(0, 0)])));
            let bound = 4.0 * epsilon::<T>() * squares.sqrt();
            assert_within(&found, &expected, bound, &format!("{device}, {m}×{n}"));
        }
    }
    Ok(())
}

fn writes_in_place<T: Scalar>(device: &Device, rng: &mut Rng) -> Result<()> {
    for (form, count) in [0, 1, 5, 5].into_iter().enumerate() {
        let (a, s) = (
            whole::<T>(count, (3, 3), rng),
            whole::<T>(1, (3, 3), rng).remove(0),
        );
        let (x, shared) = (view(device, &a, (3, 3), form), upload(device, &s));
        let mut y = x.clone();
        y += y.transpose();
        y -= &shared;
        y *= real::<T>(4.0);
        y /= real::<T>(2.0);
        y *= &shared;
        let mut z = Batch::zeros(device, count, 3, 3);
        z -= &shared - (&shared + y);
        let twos = DeviceMatrix::filled(device, 3, 3, real::<T>(2.0));
        let expected = a
            .iter()
            .map(|a| product(&from_fn(3, 3, |i, j| a[(i, j)] + a[(j, i)] - s[(i, j)]), &s));
        assert_eq!(download(&z.cwise_div(twos))?, Vec::from_iter(expected));
        assert_eq!(download(&x)?, a);
    }
    Ok(())
}

/// Long enough for every thread of the CPU, and for more than one round of a GPU's grid.
#[test]
fn long_sums_are_right_and_repeatable() -> Result<()> {
    let (count, bound) = (40_000, 7);
    let value = |k: usize, i: usize, j: usize| ((k + 3 * i + j) % 101) as f64 / 7.0;
    let mut expected = vec![0.0; bound * 64];
    for (k, at) in (0..count).flat_map(|k| (0..64).map(move |at| (k, at))) {
        expected[k * k % bound * 64 + at] += value(k, at % 8, at / 8);
    }
    for device in devices() {
        let indices = Indices::new(device, bound, (0..count).map(|k| k * k % bound));
        let reverse = Indices::new(device, count, (0..count).rev());
        let x = Batch::from_fn(device, count, 8, 8, |k, i, j| value(count - 1 - k, i, j));
        let [first, second] = [(); 2].map(|()| x.gather(&reverse).segment_sums(&indices).to_host());
        let (first, second) = (block_on(first)?, block_on(second)?);
        assert_eq!(first.as_slice(), second.as_slice());
        let mut pairs = first.as_slice().iter().zip(&expected);
        assert!(pairs.all(|(x, y)| (x - y).abs() <= 1e-12 * y), "{device}");
    }
    Ok(())
}

#[test]
fn statuses_go_with_their_items() -> Result<()> {
    let pivots = |batch: &Batch<f64>| -> Result<Vec<_>> {
        let host = block_on(batch.to_host())?;
        let pivot = |(k, error): (usize, linflow::Error)| match error.kind() {
            ErrorKind::NotPositiveDefinite { pivot } => (k, pivot),
            _ => panic!("{error}"),
        };
        Ok(host.failures().map(pivot).collect())
    };
    for device in devices() {
        // Item 70 fails at pivot 1, and item 80 at pivot 0.
        let element = |k, i, j| f64::from(i == j && ![(70, 1), (80, 0)].contains(&(k, i)));
        let a = Batch::from_fn(device, 100, 2, 2, element);
        let x = BatchLlt::compute(&a, Side::Lower).inverse();
        let chosen = x.gather(&Indices::new(device, 100, [80, 3, 70, 80]));
        assert_eq!(pivots(&chosen)?, [(0, 0), (2, 1), (3, 0)]);
        assert_eq!(pivots(&chosen.norm())?, [(0, 0), (2, 1), (3, 0)]);
        let halves = Indices::new(device, 3, (0..100).map(|k| k / 50));
        assert_eq!(pivots(&x.segment_sums(&halves))?, [(1, 1)]);
        let terms = [[0, 1, 2], [1, 2, 2], [1, 80, 70], [2, 0, 70]];
        let pairings = Pairings::new(device, [4, 100, 100], terms);
        assert_eq!(pivots(&x.sum_products(&x, &pairings))?, [(1, 0), (2, 1)]);
        assert_eq!(pivots(&a.sum_products(&x, &pairings))?, [(1, 1), (2, 1)]);
        assert_eq!(pivots(&x.sum_products(&a, &pairings))?, [(1, 0)]);

        let places = Indices::new(device, 100, [5, 70, 6, 7]);
        let (mut clean, mut mended) = (a.clone(), x.clone());
        clean.scatter(&places, &chosen);
        assert_eq!(pivots(&clean)?, [(5, 0), (6, 1), (7, 0)]);
        mended.scatter(&places, Batch::zeros(device, 4, 2, 2));
        assert_eq!(pivots(&mended)?, [(80, 0)]);
        mended += &clean;
        assert_eq!(pivots(&mended)?, [(5, 0), (6, 1), (7, 0), (80, 0)]);
        assert_eq!(pivots(&x)?, [(70, 1), (80, 0)]);

        for down in [1, 10] {
            let first = Some(ErrorKind::NotPositiveDefinite { pivot: 1 });
            assert_eq!(failure(block_on(x.to_matrix(down))), first);
        }
        let good = x.gather(&Indices::new(device, 100, [1, 2]));
        assert_eq!(block_on(good.to_matrix(2).sum())?, 4.0);
        assert_eq!(
            download(&good.transpose().checked())?,
            [identity(2), identity(2)]
        );
        let first = Some(ErrorKind::NotPositiveDefinite { pivot: 0 });
        assert_eq!(failure(block_on(chosen.checked())), first);
    }
    Ok(())
}

#[test]
fn tiles_that_lie_in_order_are_not_copied() -> Result<()> {
    let device = Device::cpu();
    let a = block_on(DeviceMatrix::from_fn(&device, 6, 5, |i, j| {
        (i + 6 * j) as f64
    }))?;
    let launches = device.stats().launches;
    let columns = Batch::from_matrix(a.block(0, 1, 6, 4), 3, 1).to_matrix(8);
    let b = block_on(Batch::from_matrix(columns, 24, 1).to_matrix(1))?;
    assert_eq!(device.stats().launches, launches);
    let expected = Vec::from_iter((6..30).map(f64::from));
    assert_eq!(block_on(b.to_host())?.as_slice(), expected);
    Ok(())
}

#[test]
fn what_does_not_fit_is_refused_with_its_cause() {
    for device in devices() {
        let ones = Batch::from_fn(device, 3, 1, 1, |_, _, _| 1.0_f64);
        // It has statuses, which must be refused too.
        let x = BatchLlt::compute(&ones, Side::Lower).solve(Batch::zeros(device, 3, 1, 2));
        let list = |bound, list: &[usize]| Indices::new(device, bound, list.iter().copied());
        let pairs = |bounds, term| Pairings::new(device, bounds, [term]);
        let scatter = |indices: &Indices, items: &Batch<f64>| {
            let mut target = x.clone();
            target.scatter(indices, items);
            target
        };
        let mut sum = x.clone();
        sum += &ones;
        let elsewhere = Indices::new(&Device::cpu(), 3, [0]);
        let matrix = DeviceMatrix::<f64>::zeros(device, 4, 6);
        let cases: [(Batch<f64>, &str); 17] = [
            (
                x.gather(&list(3, &[0, 3])).into(),
                "entry 1 of the list has the index 3",
            ),
            (
                x.gather(&list(900, &[899])).into(),
                "3 items, but its indices need 900",
            ),
            (x.gather(&elsewhere).into(), "another device"),
            (x.segment_sums(&list(1, &[0; 99])).into(), "need 99"),
            (
                x.segment_sums(&list(usize::MAX, &[0; 3])).into(),
                "too large",
            ),
            (x.segment_sums(&list(0, &[0; 3])).into(), "its bound of 0"),
            (
                x.sum_products(&x, &pairs([1, 3, 3], [0; 3])).into(),
                "cannot multiply",
            ),
            (
                ones.sum_products(&x, &pairs([1, 3, 9], [0, 0, 8])).into(),
                "third bound",
            ),
            (
                ones.sum_products(&x, &pairs([1, 3, 3], [0, 4, 0])).into(),
                "index 4",
            ),
            (scatter(&list(3, &[2, 0, 2]), &x), "2 is repeated"),
            (scatter(&list(9, &[8, 0, 2]), &x), "need 9"),
            (scatter(&list(3, &[1]), &x), "need 1"),
            (scatter(&list(3, &[0, 1, 2]), &ones), "equal shapes"),
            (sum, "equal shapes"),
            (x.dot(&ones).into(), "equal shapes"),
            (Batch::from_matrix(&matrix, 3, 2).into(), "tiles of 3×2"),
            (Batch::from_matrix(&matrix, 0, 2).into(), "tiles of 0×2"),
        ];
        for (batch, cause) in cases {
            let error = block_on(batch.ready()).expect_err(cause).to_string();
            assert!(error.contains(cause), "{error}");
        }
        for down in [0, 2, usize::MAX] {
            assert_eq!(failure(block_on(x.to_matrix(down))), Some(ErrorKind::Shape));
        }
    }
}
