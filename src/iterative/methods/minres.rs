//! MINRES, by the recurrences of Paige and Saunders.
//!
//! Those give the residual's norm in the inner product of M⁻¹. The rule needs the plain one, so the residual itself is
//! carried along.

use crate::iterative::cycle::{Cycle, End};
use crate::sparse::script::Arithmetic;
use crate::{DeviceMatrix, Result, Scalar};

pub(in crate::iterative) async fn run<T: Scalar>(
    mut c: Cycle<'_, T>,
    r: DeviceMatrix<T>,
) -> Result<(DeviceMatrix<T>, End)> {
    let (r, inverse) = (c.s.own(r), &c.stage.inverse);
    // v is a Lanczos vector, u is M·v, and y is the next u before it is scaled.
    let [x, u, v, earlier_u, w, earlier_w, next_w] = [(); 7].map(|()| c.s.vector_of(r.len, 0.0));
    let y = c.s.vector_of(r.len, r);
    let length = c.s.norm(y);
    let [has_begun, sign, alpha, a_norm, phi_bar] = [0.0; 5].map(|value| c.s.scalar(value));
    let [cos, sin, delta_bar, epsilon] = [-1.0, 0.0, 0.0, 0.0].map(|value| c.s.scalar(value));

    let top = c.s.label();
    // The length is zero once the Krylov space holds the solution.
    let is_spent = c.s.scalar(length.at_most(0.0));
    c.s.assign(y, y / is_spent.select(1.0, length));
    let z = inverse.write(&mut c.s, y.into());
    let form = c.s.dot(y, z);
    c.s.set(
        sign,
        has_begun.select(sign, form.below(0.0).select(-1.0, 1.0)),
    );
    let root = c.s.scalar(is_spent.select(1.0, (sign * form).sqrt()));
    c.stop_if(!(root.finite() & !root.at_most(0.0)), End::Breakdown);
    let beta = c.s.scalar(length * root);

    let begun = c.s.begin_if(has_begun);
    let [delta, gamma_bar] = [cos * delta_bar + sin * alpha, sin * delta_bar - cos * alpha]
        .map(|value| c.s.scalar(value));
    let (earlier_epsilon, gamma) = (c.s.scalar(epsilon), c.s.scalar(gamma_bar.hypot(beta)));
    c.s.set(epsilon, sin * beta);
    c.s.set(delta_bar, cos * beta * -1.0);
    c.s.set(a_norm, a_norm.max(alpha.hypot(beta)));
    // A·r is then only rounding, so r lies in the null space.
    c.stop_if(
        !(a_norm * (16.0 * T::DTYPE.epsilon())).below(gamma_bar.hypot(delta_bar)),
        End::Breakdown,
    );
    c.s.set(cos, gamma_bar / gamma);
    c.s.set(sin, beta / gamma);
    let phi = c.s.scalar(cos * phi_bar);
    c.s.set(phi_bar, sin * phi_bar);
    c.s.assign(
        next_w,
        (v - earlier_epsilon * earlier_w - delta * w) / gamma,
    );
    c.s.assign(earlier_w, w);
    c.s.assign(w, next_w);
    c.s.assign(x, x + phi * w);
    c.s.assign(r, sin * sin * r - phi_bar * cos / root * y);
    let weighed = c.s.weighed(c.stage.weights(), r);
    let norm = c.s.norm(weighed);
    c.step(norm);
    c.stop_if(is_spent, End::Reached);
    c.s.end_if(begun);

    c.s.set(phi_bar, has_begun.select(phi_bar, beta));
    c.s.set(has_begun, 1.0);
    c.s.assign(earlier_u, u);
    c.s.assign(u, y / root);
    c.s.assign(v, z / (sign * root));
    let image = c.times_given(v, false);
    c.s.assign(y, image - beta * earlier_u);
    let overlap = c.s.dot(v, y);
    c.s.set(alpha, overlap.real());
    c.s.assign(y, y - alpha * u);
    let next_length = c.s.norm(y);
    c.s.set(length, next_length);

    let (run, _, end) = c.run(top).await?;
    Ok((run.get(x), end))
}
