//! Makes a program from a seed. The seed alone decides every step.

use std::ops::Range;

use fastrand::Rng;

use super::builder::Builder;
use super::program::{Step, THREADS};

/// An order whose factorizations and products take a lane on every back end.
const LARGE: usize = 192;

/// Adds steps, unless what it drew does not suit.
type Move = fn(&mut Builder) -> Option<()>;

/// The moves, each with its weight.
const MOVES: &[(u32, Move)] = &[
    (10, Builder::compute),
    (4, Builder::transform),
    (3, Builder::share),
    (16, Builder::write),
    (2, Builder::resize),
    (4, Builder::reduce),
    (2, Builder::arithmetic),
    (2, Builder::chain),
    (5, Builder::solve),
    (3, Builder::batch_algebra),
    (1, Builder::batch_solve),
    (2, Builder::batch_item),
    (2, Builder::sparse_algebra),
    (1, Builder::iterate),
    (1, Builder::solve_bar),
    (1, Builder::assemble),
    (2, Builder::map),
    (3, Builder::select),
    (4, Builder::call),
    (1, Builder::fit),
    (1, Builder::there_and_back),
    (2, Builder::solve_directly),
    (3, Builder::kernel),
    (3, Builder::guard),
    (2, Builder::reuse_host),
    (2, Builder::travel),
    (6, Builder::observe),
    (8, Builder::attend),
    (2, Builder::pause),
    (4, Builder::blunder),
    (3, Builder::use_stream),
];

/// The programs in a round.
pub const ROUND: u64 = 10;

/// The steps in a program, before those that end its variables.
const STEPS: Range<usize> = 10..70;

pub fn generate(seed: u64) -> Vec<Step> {
    let mut rng = Rng::with_seed(seed);
    let mut sizes = [(); 3].map(|()| rng.choice([1, 1, 2, 2, 3, 4, 5, 8, 9, 17, 33]).unwrap());
    match rng.u8(..100) {
        0 => sizes[0] = LARGE,
        1..6 => sizes[0] = 0,
        _ => {}
    }
    // One failure changes how a whole device completes its work. So some rounds have none, and some
    // only brief ones, to change back and forth.
    let moods = [(0, false), (15, false), (0, true), (2, false), (15, true)];
    let (faults, blunders) = moods[(seed / ROUND) as usize % moods.len()];
    let mut builder = Builder {
        sizes,
        faults,
        blunders,
        threads: rng.usize(1..=THREADS),
        rng,
        ..Builder::default()
    };
    let (length, total) = (builder.rng.usize(STEPS), MOVES.iter().map(|m| m.0).sum());
    while builder.steps.len() < length {
        let mut draw = builder.rng.u32(..total);
        let chosen = MOVES.iter().find(|(weight, _)| {
            draw = draw.wrapping_sub(*weight);
            draw >= total
        });
        chosen.unwrap().1(&mut builder);
        builder.thin(5);
    }
    builder.thin(0);
    builder.steps
}

impl Builder {
    /// Ends variables until there are no more than `most` of a kind.
    fn thin(&mut self, most: usize) {
        macro_rules! thin {
            ($($pool:ident, $most:expr, $end:ident;)*) => {$(
                while self.$pool.len() > $most {
                    let var = self.$pool.swap_remove(self.rng.usize(..self.$pool.len()));
                    self.$end(var);
                }
            )*};
        }
        thin! {
            matrices, most, end_matrix;
            scalars, most / 2, end_scalar;
            factors, most / 2, discard;
            batches, most / 2, end_batch;
            sparse, most / 2, discard;
            directs, most / 2, discard;
            functions, most / 2, discard;
            streams, most / 2, end_stream;
            pending, most * 2, end_future;
        }
    }
}
