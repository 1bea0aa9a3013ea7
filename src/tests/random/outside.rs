//! Steps in which something else has a matrix's memory: a user's kernel, the host, another device.

use futures::FutureExt;
use futures::future::{Either, select};

use super::awaits::{judge, timer};
use super::builder::{Builder, replace};
use super::matrices::KINDS;
use super::model::{Dense, Shape};
use super::program::{Stage, Var};
use super::variables::{Matrix, Started};
use crate::{DeviceMemory, ErrorKind, HostMatrix, HostMemory, Kernel};

pub fn axpy() -> Kernel {
    const SOURCE: &str = "
        __global__ void axpy(int n, double a, const double* x, double* y) {
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            if (i < n) y[i] += a * x[i];
        }";
    Kernel::new(SOURCE, "axpy", |args| {
        let (a, x, y) = (
            args.value::<f64>(1)?,
            args.read::<f64>(2)?,
            args.write::<f64>(3)?,
        );
        x.iter().zip(y).for_each(|(x, y)| *y += a * x);
        Ok(())
    })
}

fn visible(a: Matrix, kind: DeviceMemory) -> Matrix {
    match a.is_host_visible() {
        true => a,
        false => a.copy_in(kind).into_inner(),
    }
}

impl Builder {
    pub fn kernel(&mut self) -> Option<()> {
        let (y, weight) = (self.matrix(), self.small());
        let (x, len) = (self.operand(y.model.shape), y.model.values.len());
        let model = y.model.plus(&x.model.scaled(weight)).bounded()?;
        // It fails at its launch, after those that depend on it have been queued behind it.
        let errs = len > 0 && (self.errs() || self.errs());
        let causes = self.begin(&[&x, &y], errs.then_some(ErrorKind::Kernel));
        let done = self.may_expect(Vec::new(), &causes);
        replace(&mut self.matrices, y.becomes(model, causes));
        self.end(
            format!("{done} = axpy({weight}, {x}, {y}), failing {errs}"),
            move |stage| {
                let kernel = match errs {
                    true => Kernel::from_launcher(
                        "failing",
                        |_, _| Err("no".into()),
                        |_| Err("no".into()),
                    ),
                    false => stage.axpy.clone(),
                };
                let (x, y) = (x.get(), &mut *y.lock());
                let launch = kernel.launch(&stage.home).threads(len).value(len as i32);
                // SAFETY: the kernel reads `len` elements of `x`, and writes as many of `y`.
                let launched = unsafe { launch.value(weight).read(&x).write(y).start() };
                done.set(Started::done(launched, 0));
            },
        );
        Some(())
    }

    pub fn guard(&mut self) -> Option<()> {
        let (a, kind) = (self.matrix(), KINDS[self.rng.usize(1..3)]);
        if self.one_in(3) {
            let causes = self.begin(&[&a], None);
            let pending = self.expect(a.model.values.clone(), causes);
            self.end(format!("{pending} = {a}.read()"), move |_| {
                let a = visible(a.get(), kind);
                let values = a.read().map(|guard| Ok(guard?.as_slice().to_vec()));
                pending.set(Started::new(values, a.handle.bytes().max(1)));
            });
            return Some(());
        }
        let causes = self.begin_off_stream(&[&a], None);
        let (kinds, new) = (self.first_kinds(&causes), self.random(a.model.shape));
        // With a timeout it writes nothing, whether or not it gets the guard.
        let polls = self.one_in(4).then(|| self.rng.u8(..4));
        if polls.is_none() {
            replace(&mut self.matrices, a.becomes(new.clone(), causes));
        }
        let text = format!("{a}.write(), with the timeout {polls:?}");
        let write = async move {
            let mut matrix = visible(a.take().unwrap(), kind);
            let guard = match polls {
                None => Some(matrix.write().await),
                Some(polls) => match select(matrix.write(), timer(polls)).await {
                    Either::Left((guard, _)) => Some(guard),
                    Either::Right(_) => None,
                },
            };
            let seen = guard.map(|guard| {
                let mut guard = guard?;
                let old = guard.as_slice().to_vec();
                if polls.is_none() {
                    guard.as_mut_slice().copy_from_slice(&new.values);
                }
                Ok(old)
            });
            a.set(matrix);
            seen.map_or(Ok(()), |seen| judge(seen, &a.model.values, &kinds))
        };
        self.end_with(text, Box::new(|_| Some(write.boxed())));
        Some(())
    }

    fn host_matrix(&mut self, shape: Shape) -> Var<HostMatrix<f64>, Dense> {
        let kinds = [
            HostMemory::Pageable,
            HostMemory::Pinned,
            HostMemory::Registered,
        ];
        let (model, kind) = (
            self.random(shape),
            kinds[self.rng.usize(..8).saturating_sub(5)],
        );
        let host = HostMatrix::from_vec(shape.0, shape.1, model.values.clone()).unwrap();
        self.begin_off_stream(&[], None);
        let var = self.declare(model, Vec::new());
        let out = var.clone();
        let action = move |stage: &Stage| {
            if kind == HostMemory::Pageable {
                out.set(host);
                return None;
            }
            let moved = host.into_memory(&stage.home, kind);
            let set =
                moved.map(move |host| host.map(|host| out.set(host)).map_err(|e| e.to_string()));
            Some(set.boxed())
        };
        self.end_with(format!("{var} = a host matrix, {kind:?}"), Box::new(action));
        var
    }

    /// A transfer that is given a host matrix, in either direction.
    pub fn reuse_host(&mut self) -> Option<()> {
        let (a, own) = (self.matrix(), self.errs().then_some(ErrorKind::Shape));
        let (rows, cols) = a.model.shape;
        let host = self.host_matrix((rows + usize::from(own.is_some()), cols));
        if self.rng.bool() {
            let causes = self.begin(&[&a, &host], own);
            let pending = self.expect(a.model.values.clone(), causes);
            self.end(format!("{pending} = {a}.to_host_into({host})"), move |_| {
                pending.set(Started::download(
                    a.lock().to_host_into(host.take().unwrap()),
                ));
            });
            return Some(());
        }
        let causes = self.begin(&[&host], own);
        self.touch(&a);
        let pending = self.may_expect(host.model.values.clone(), &causes);
        replace(
            &mut self.matrices,
            a.becomes(host.model.block((0, 0), (rows, cols)), causes),
        );
        self.end(
            format!("{pending} = {a}.copy_from_host({host})"),
            move |_| {
                pending.set(Started::download(
                    a.lock().copy_from_host(host.take().unwrap()),
                ));
            },
        );
        Some(())
    }

    /// A copy to the other device and back, or an operand that is wrongly on that one.
    pub fn travel(&mut self) -> Option<()> {
        let a = self.matrix();
        let (model, (rows, cols)) = (Dense::clone(&a.model), a.model.shape);
        if self.errs() {
            let causes = self.begin_off_stream(&[&a], Some(ErrorKind::DeviceMismatch));
            let text = format!("{a} + a matrix on the other device");
            let make = move |stage: &Stage| a.get() + Matrix::zeros(&stage.abroad, rows, cols);
            self.produce(text, model, causes, Box::new(make));
            return Some(());
        }
        // A failure that comes back is as old as the copy.
        let causes = self.begin(&[&a], None);
        let causes = self.anew(self.first_kinds(&causes).iter().copied());
        let text = format!("{a}, to the other device and back");
        let make = move |stage: &Stage| a.get().to_device(&stage.abroad).to_device(&stage.home);
        self.produce(text, model, causes, Box::new(make));
        Some(())
    }
}
