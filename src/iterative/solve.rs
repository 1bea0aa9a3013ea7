//! One solve of one column, from its system to its result.

use super::driver::Driver;
use super::heavy_rows::{Outcome, review};
use super::rule::Rule;
use super::solution::{Shortfall, Solution};
use super::system::System;
use crate::{DeviceMatrix, Result, Scalar};

pub(super) async fn solve<T: Scalar>(
    mut system: System<T>,
    guess: Option<DeviceMatrix<T>>,
    mut rule: Rule,
    absolute: f64,
) -> Result<Solution<T>> {
    if absolute > 0.0 {
        rule.tolerance = rule
            .tolerance
            .max((absolute / system.norms_of_b().await?[0]).min(f64::MAX));
    }
    let mut driver = Driver::new(system, rule).await?;
    let (found, stop) = driver.run(guess).await?;
    let (has_grown, is_hidden) = (driver.has_grown, false);
    let mut outcome = Outcome {
        found,
        stop,
        is_hidden,
    };
    review(&mut driver, &mut outcome).await?;
    let checked = outcome.found.checked;
    let solution = Solution {
        x: checked.x,
        iterations: driver.system.iterations,
        residual: checked.residual,
        stop: outcome.stop,
    };
    if outcome.stop.is_success() {
        return Ok(solution);
    }
    Err(solution.into_error(Shortfall {
        method: driver.system.method,
        tolerance: rule.tolerance,
        scaled: checked.scaled,
        has_grown,
        is_hidden: outcome.is_hidden,
    }))
}
