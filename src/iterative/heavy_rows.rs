//! Checks for errors that heavy rows may hide from the stopping rule, and goes on until they are gone.
//!
//! Heavy rows that [cancel](super::balance) add up to a light equation that no residual shows. Heavy rows that are
//! merely in other units hide nothing, though their rounding looks the same. Where the sizes cannot tell the two apart,
//! a *trial* does: solves of the same matrix, for right-hand sides of our own.

use super::balance::Balance;
use super::cycle::End;
use super::driver::{Driver, PATIENCE};
use super::method::Method;
use super::rounding::{MARGIN, Rounding};
use super::rule::{Candidate, Rule};
use super::scales::{EVEN, Sizes};
use super::solution::StopReason;
use super::system::{Checked, System};
use super::vectors::{at_least, reciprocals, weighed};
use crate::base::scalar::narrow;
use crate::{DeviceMatrix, ErrorKind, Result, Scalar};

/// The greatest share of a row's size that a trial may leave in its residual, besides rounding.
const LEFT: f64 = 1e-3;

/// Where a solve has ended.
pub(super) struct Outcome<T: Scalar> {
    pub found: Candidate<T>,
    pub stop: StopReason,
    /// Whether the solve has failed for what heavy rows may hide.
    pub is_hidden: bool,
}

/// Checks the `outcome` of the `driver`'s cycles, and changes it if it must.
pub(super) async fn review<T: Scalar>(
    driver: &mut Driver<T>,
    outcome: &mut Outcome<T>,
) -> Result<()> {
    let (system, rule) = (&driver.system, driver.rule);
    // The least spread of the rows at which the default tolerance could leave more than a small error.
    let stiff = if T::DTYPE.is_double() { 1e4 } else { 1e3 };
    let Some(spread) = (system.scales.rows.as_ref())
        .map(Sizes::spread)
        .filter(|&spread| system.is_square && spread > stiff)
    else {
        return include_light_rows(driver, outcome).await;
    };
    let is_noisy = T::DTYPE.epsilon() * spread > rule.tolerance;
    match outcome.stop {
        StopReason::Converged => {
            let is_balanced = balance(driver, &mut outcome.found).await?;
            // Rounding may keep rows out of balance that hide nothing.
            let x = &outcome.found.checked.x;
            outcome.is_hidden =
                !(is_balanced || is_noisy && is_right(&driver.system, rule, x).await?);
        }
        // BiCGSTAB may break down on its way to a residual that is out of reach.
        stop @ (StopReason::Stagnated | StopReason::Breakdown)
            if !rule.is_given
                && is_noisy
                && (stop == StopReason::Stagnated || system.method == Method::BiCgStab) =>
        {
            solve_as_if_even(driver, outcome).await?;
        }
        // The rounding of heavy rows may have taken up each cycle, and left a light equation unsolved.
        StopReason::RoundingLimit if driver.has_crept && is_noisy => {
            outcome.is_hidden = !is_right(&driver.system, rule, &outcome.found.checked.x).await?;
        }
        // It may have stopped at a gradient that is only rounding, as that of a light equation is.
        StopReason::RoundingLimit if system.method == Method::Lsqr => {
            let Checked { x, residual, .. } = &outcome.found.checked;
            let noise = Rounding::of(&mut driver.system, x).await?.noise;
            outcome.is_hidden =
                *residual > MARGIN * noise && !is_right(&driver.system, rule, x).await?;
        }
        _ => {}
    }
    if outcome.is_hidden {
        outcome.stop = match driver.system.iterations >= driver.system.max_iterations {
            true => StopReason::IterationLimit,
            false => StopReason::Stagnated,
        };
    }
    Ok(())
}

/// Goes on from an x that has converged, to tighter tolerances, while it leaves heavy rows out of balance or keeps
/// moving. Returns whether it has stopped doing so.
async fn balance<T: Scalar>(driver: &mut Driver<T>, found: &mut Candidate<T>) -> Result<bool> {
    let (rule, ranks) = (driver.rule, driver.system.ranks.clone());
    let (balance, aim) = (Balance::new(&driver.system), EVEN * rule.tolerance);
    let (mut excess, mut reduced) = balance
        .measure(&mut driver.system, rule, &found.checked.x)
        .await?;
    let mut has_settled = true;
    for _ in 0..=PATIENCE {
        let factor = excess.max(reduced / aim).max(1.0);
        if factor == 1.0 && has_settled {
            break;
        }
        driver.advance(found, End::Reached).await?;
        let (from, error) = (
            found.checked.x.clone(),
            found.checked.residual.max(found.checked.scaled),
        );
        driver.rule = rule.aiming_at(0.25 * error / factor);
        let (next, end) = driver.run(Some(from.clone())).await?;
        if rule.accepts(&next, EVEN) == Some(StopReason::Converged) {
            (excess, reduced) = balance
                .measure(&mut driver.system, rule, &next.checked.x)
                .await?;
            *found = next;
        }
        let (step, length) = (ranks.norm(&(&found.checked.x - &from)), ranks.norm(&from));
        let is_still = step.await? <= rule.small * length.await?;
        has_settled =
            is_still && (has_settled || end.is_success()) || end == StopReason::RoundingLimit;
        if end != StopReason::Converged {
            break;
        }
    }
    Ok(excess <= 2.0 && reduced <= aim.max(rule.small) && has_settled)
}

/// The solution of a trial for light rows.
fn known_solution<T: Scalar>(system: &System<T>) -> DeviceMatrix<T> {
    let random = |seed| {
        system
            .ranks
            .random::<T>(system.b.device(), system.a.shape().1, seed)
    };
    let mut known = (random(0) + random(1)).into_inner();
    // Many unknowns that move as one would have next to no share in a column whose mean is zero.
    known.add_scalar(T::ONE);
    known
}

/// The largest element of the residual that `x` leaves of the system's b, with the rows scaled to one size.
async fn largest_residual<T: Scalar>(system: &System<T>, x: &DeviceMatrix<T>) -> Result<f64> {
    let rows = system.scales.rows.as_ref().expect("the rows are uneven");
    system
        .ranks
        .max_abs(&system.residual(x).cwise_mul(&rows.inverses))
        .await
}

/// Solves for a b that has these `shares` of the rows' sizes. Gives the solution, if it finds that, and its
/// largest magnitude.
async fn solve_for<T: Scalar>(
    system: &System<T>,
    shares: DeviceMatrix<T>,
) -> Result<Option<(DeviceMatrix<T>, f64)>> {
    let rows = system.scales.rows.as_ref().expect("the rows are uneven");
    let side = shares.cwise_mul(&rows.values).into_inner();
    let mut driver = Driver::new(system.with_side(side), Rule::new::<T>(None)).await?;
    let x = match driver.run(None).await {
        // The user's own b may be in range where this one is not.
        Err(error) if error.kind() == ErrorKind::NotFinite => return Ok(None),
        found => found?.0.checked.x,
    };
    let largest = system.ranks.max_abs(&x).await?;
    let rounding = MARGIN * T::DTYPE.epsilon() * largest;
    Ok((largest_residual(&driver.system, &x).await? <= LEFT + rounding).then_some((x, largest)))
}

/// Estimates the norm of the inverse of the matrix with its rows scaled to one size, by a trial. Rows in other units
/// leave that small. Rows that cancel make it huge, or else keep the trial from its solution, which gives infinity.
async fn inverse_norm<T: Scalar>(system: &System<T>) -> Result<f64> {
    let (ranks, b) = (&system.ranks, &system.b);
    let mut shares = (ranks.random::<T>(b.device(), b.nrows(), 0) * narrow::<T>(0.25)).into_inner();
    shares.add_scalar(narrow::<T>(0.625));
    let Some((x, first)) = solve_for(system, shares).await? else {
        return Ok(f64::INFINITY);
    };
    // The shares of rows that cancel may do so too. The signs of their unknowns do not.
    let signs = x.cwise_mul(reciprocals(&x)).into_inner();
    let second = solve_for(system, signs).await?;
    Ok(second.map_or(f64::INFINITY, |(_, second)| first.max(second)))
}

/// Estimates the greatest error in `x`, as a share of its largest element, given the [`inverse_norm`].
async fn estimated_error<T: Scalar>(
    system: &System<T>,
    x: &DeviceMatrix<T>,
    inverse: f64,
) -> Result<f64> {
    let residual = largest_residual(system, x).await? / system.ranks.max_abs(x).await?;
    Ok(inverse * residual.max(T::DTYPE.epsilon() / 2.0))
}

/// Whether a trial shows that the residual of `x` hides nothing.
async fn is_right<T: Scalar>(system: &System<T>, rule: Rule, x: &DeviceMatrix<T>) -> Result<bool> {
    Ok(estimated_error(system, x, inverse_norm(system).await?).await? <= rule.small)
}

/// Solves again, by the scaled residual alone. Where b lies in light rows, the rounding of the heavy ones may be all
/// of the plain residual.
async fn solve_as_if_even<T: Scalar>(
    driver: &mut Driver<T>,
    outcome: &mut Outcome<T>,
) -> Result<()> {
    let (rule, [norm, scaled]) = (driver.rule, driver.system.norms_of_b().await?);
    let raised = (driver.system.scales.largest * scaled).min(f64::MAX);
    if raised <= EVEN * norm {
        return Ok(());
    }
    let inverse = inverse_norm(&driver.system).await?;
    if inverse == f64::INFINITY {
        return Ok(());
    }
    // Relative to this norm, the plain residual is never the greater.
    driver.system.b_norms = Some([raised, scaled]);
    driver.rule = rule.aiming_at(MARGIN * T::DTYPE.epsilon());
    driver.rescale().await?;
    driver.advance(&outcome.found, End::Flat).await?;
    let (found, stop) = driver.run(Some(outcome.found.checked.x.clone())).await?;
    driver.system.b_norms = Some([norm, scaled]);
    let is_solved = stop == StopReason::RoundingLimit || found.checked.scaled <= rule.tolerance;
    if is_solved && estimated_error(&driver.system, &found.checked.x, inverse).await? <= rule.small
    {
        (outcome.found, outcome.stop) = (
            driver.check(found.checked.x).await?,
            StopReason::RoundingLimit,
        );
    }
    Ok(())
}

/// Solves a tall system again with more of its rows at their true sizes, for as long as the heavier ones do not settle
/// x without them.
async fn include_light_rows<T: Scalar>(
    driver: &mut Driver<T>,
    outcome: &mut Outcome<T>,
) -> Result<()> {
    let rule = driver.rule;
    let Some((rows, mut floor)) = driver.system.scales.raised.clone() else {
        return Ok(());
    };
    while outcome.stop.is_success() && rows.least <= rule.small * floor {
        let Checked {
            x,
            residual,
            growth,
            ..
        } = outcome.found.checked.clone();
        floor = heaviest_ignored(&driver.system, rule, &x, (&rows, floor)).await?;
        if floor == 0.0 {
            break;
        }
        let scales = &mut driver.system.scales;
        // The gradient is relative to the residual, of which the light rows may have only a small part.
        let stiffness = scales.largest / floor * (residual / (floor * growth)).max(1.0);
        scales.stiffness = scales.stiffness.max(stiffness).min(f64::MAX);
        (scales.rows, driver.system.b_norms) = (Some(rows.raised_to(floor)), None);
        driver.rescale().await?;
        (outcome.found, outcome.stop) = driver.run(Some(x)).await?;
        outcome.is_hidden = !outcome.stop.is_success();
    }
    Ok(())
}

/// The size of the heaviest of the `rows` far below the `floor` that sees an error in a trial's solution. It is zero if
/// there is none, or if such rows would not move `x` along that error.
async fn heaviest_ignored<T: Scalar>(
    system: &System<T>,
    rule: Rule,
    x: &DeviceMatrix<T>,
    (rows, floor): (&Sizes<T>, f64),
) -> Result<f64> {
    let (ranks, r) = (&system.ranks, system.residual(x));
    // The reciprocal of a lesser size may overflow.
    let rows = rows.raised_to(T::DTYPE.least());
    let light = at_least(&rows.inverses, EVEN / floor)
        .cwise_mul(&rows.values)
        .into_inner();
    // Compares each error with a share of the whole, with all rows scaled to one size.
    let heaviest = async |errors: &DeviceMatrix<T>, whole: &DeviceMatrix<T>, share: f64| {
        let least = share * ranks.max_abs(&whole.cwise_mul(&rows.inverses)).await?;
        let is_large = at_least(
            &errors.cwise_mul(&rows.inverses),
            least.max(T::DTYPE.least()),
        );
        ranks.max_abs(&light.cwise_mul(is_large)).await
    };
    if heaviest(&r, &system.b, EVEN * rule.tolerance).await? == 0.0 {
        return Ok(0.0);
    }
    let columns = system.scales.columns.as_ref();
    let known = weighed(
        columns.map(|sizes| &sizes.inverses),
        &known_solution(system),
    );
    let image = system.a.apply(&known);
    // A residual makes the light rows harder to see, so the trial has as much of one. No x fits any part of it.
    let (own, other) = (ranks.norm(&system.b), ranks.norm(&image));
    let relative = (&r / narrow::<T>(own.await?)).into_inner();
    let b = &image + relative * narrow::<T>(other.await?);
    let mut trial = Driver::new(system.with_side(b.into()), rule).await?;
    let (found, _) = trial.run(None).await?;
    let error = (known - &found.checked.x).into_inner();
    let (seen, share) = (
        system.a.apply(&error),
        rule.small.max(found.error(EVEN).sqrt()),
    );
    let size = heaviest(&seen, &image, share).await?;
    if size == 0.0 {
        return Ok(0.0);
    }
    // The light rows may be content with x, as those that damp it are with the shortest one.
    let seen = seen.cwise_mul(at_least(&rows.inverses, 0.5 / size));
    let length = ranks.norm(&seen).await?;
    let step = ranks.sum((seen / narrow::<T>(length)).dot(r)).await?.norm() / length;
    let [error, x] =
        [&error, x].map(|column| ranks.norm(&weighed(columns.map(|sizes| &sizes.values), column)));
    Ok(if step * error.await? > share * x.await? {
        size
    } else {
        0.0
    })
}
