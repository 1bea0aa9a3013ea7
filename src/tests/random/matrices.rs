//! Steps that make matrices and views, and download them.

use super::builder::Builder;
use super::model::{Dense, Shape};
use super::program::{Cause, Stage};
use super::variables::{Matrix, MatrixVar, Started};
use crate::{DeviceMemory, ErrorKind, Llt, Op, Side};

/// Makes a matrix's calls.
pub type Make = Box<dyn FnOnce(&Stage) -> Op<Matrix> + Send>;

pub const KINDS: [DeviceMemory; 3] = [
    DeviceMemory::Device,
    DeviceMemory::Managed,
    DeviceMemory::Mapped,
];

impl Builder {
    pub fn random(&mut self, shape: Shape) -> Dense {
        Dense::from_fn(shape, |_, _| self.small())
    }

    /// Ends a step that makes a matrix.
    pub fn produce(
        &mut self,
        text: String,
        model: Dense,
        causes: Vec<Cause>,
        make: Make,
    ) -> MatrixVar {
        let done = self.may_expect(Vec::new(), &causes);
        let (shape, var) = (model.shape, self.declare(model, causes));
        let out = var.clone();
        self.end(
            format!("{var} = {text}: {shape:?}, as {done}"),
            move |stage| {
                let op = make(stage);
                out.set(op.clone());
                let bytes = op.handle.bytes().max(1);
                done.set(Started::done(op, bytes));
            },
        );
        self.matrices.push(var.clone());
        // At once, so that it may become an inline download.
        if self.one_in(5) {
            self.download(var.clone());
        }
        var
    }

    fn upload(&mut self, shape: Shape) -> MatrixVar {
        let ((rows, cols), model) = (shape, self.random(shape));
        let (mut values, errs) = (model.values.clone(), self.errs() && self.one_in(3));
        values.extend(errs.then_some(0.0));
        let causes = self.begin(&[], errs.then_some(ErrorKind::Shape));
        let make = move |stage: &Stage| Matrix::from_vec(&stage.home, rows, cols, values);
        self.produce("upload".into(), model, causes, Box::new(make))
    }

    /// One of the matrices.
    pub fn matrix(&mut self) -> MatrixVar {
        if self.matrices.len() < 2 {
            let shape = self.shape();
            return self.upload(shape);
        }
        self.matrices[self.rng.usize(..self.matrices.len())].clone()
    }

    /// A matrix of this shape: one that there is, a view of one, or a new one.
    pub fn operand(&mut self, shape: Shape) -> MatrixVar {
        self.rng.shuffle(&mut self.matrices);
        let find = |suits: &dyn Fn(Shape) -> bool| {
            let mut matrices = self.matrices.iter();
            matrices.find(|a| suits(a.model.shape)).cloned()
        };
        let same = find(&|found| found == shape);
        let transposed = find(&|(rows, cols)| (cols, rows) == shape);
        let larger = find(&|(rows, cols)| rows >= shape.0 && cols >= shape.1);
        match (self.rng.u8(..10), same, transposed, larger) {
            (0..6, Some(a), ..) => a,
            (0..7, _, Some(a), _) => {
                let model = a.model.transpose();
                self.view(a, "transpose()".into(), model, None, |a| {
                    a.transpose().into()
                })
            }
            (0..9, .., Some(a)) => self.block(a, shape),
            _ => self.upload(shape),
        }
    }

    fn view(
        &mut self,
        a: MatrixVar,
        text: String,
        model: Dense,
        own: Option<ErrorKind>,
        view: impl FnOnce(&Matrix) -> Matrix + Send + 'static,
    ) -> MatrixVar {
        let causes = self.begin_off_stream(&[&a], own);
        let var = self.declare(model, causes);
        let out = var.clone();
        self.end(format!("{var} = {a}.{text}"), move |_| {
            out.set(view(&a.lock()))
        });
        var
    }

    /// Where a block of this shape, which fits, may begin.
    pub fn corner(&mut self, (rows, cols): Shape, shape: Shape) -> Shape {
        (
            self.rng.usize(..=rows - shape.0),
            self.rng.usize(..=cols - shape.1),
        )
    }

    fn block(&mut self, a: MatrixVar, shape: Shape) -> MatrixVar {
        let (mut top, left) = self.corner(a.model.shape, shape);
        let (model, errs) = (
            a.model.block((top, left), shape),
            self.errs() && self.one_in(3),
        );
        top += usize::from(errs) * (a.model.shape.0 + 1);
        let text = format!("block({top}, {left}, {shape:?})");
        let block = move |a: &Matrix| a.block(top, left, shape.0, shape.1).into();
        self.view(a, text, model, errs.then_some(ErrorKind::Shape), block)
    }

    /// Keeps a clone or a view, which later writes on either side must not reach.
    pub fn share(&mut self) -> Option<()> {
        let a = self.matrix();
        let (model, (rows, cols)) = (Dense::clone(&a.model), a.model.shape);
        let shared = match self.rng.u8(..5) {
            0 | 1 => self.view(a, "clone()".into(), model, None, Matrix::clone),
            2 => {
                let model = Dense::from_fn((rows.min(cols), 1), |i, _| model[(i, i)]);
                self.view(a, "diagonal()".into(), model, None, |a| a.diagonal().into())
            }
            3 => self.view(a, "adjoint()".into(), model.transpose(), None, |a| {
                a.adjoint().into()
            }),
            _ => {
                let shape = (rows.min(self.size()), cols.min(self.size()));
                self.block(a, shape)
            }
        };
        self.matrices.push(shared);
        Some(())
    }

    /// A term, or the sum of two.
    pub fn compute(&mut self) -> Option<()> {
        let shape = self.shape();
        let x = self.term(shape);
        if self.rng.bool() {
            let model = x.model.bounded()?;
            let causes = self.begin(&Vec::from_iter(&x.inputs), None);
            self.produce(
                x.text,
                model,
                causes,
                Box::new(|_| (x.make)().into_future()),
            );
            return Some(());
        }
        let errs = self.errs();
        let y = self.term((shape.0 + usize::from(errs), shape.1));
        let model = x.model.zip(&y.model, |x, y| x - y).bounded()?;
        let inputs = Vec::from_iter(x.inputs.iter().chain(&y.inputs));
        let causes = self.begin(&inputs, errs.then_some(ErrorKind::Shape));
        let text = format!("{} - {}", x.text, y.text);
        self.produce(text, model, causes, Box::new(|_| (x.make)() - (y.make)()));
        Some(())
    }

    /// The other ways to make a matrix of others.
    pub fn transform(&mut self) -> Option<()> {
        let a = self.matrix();
        let (b, shape) = (self.operand(a.model.shape), a.model.shape);
        let (x, y, kind) = (a.clone(), b.clone(), self.rng.choice(KINDS)?);
        let (text, model, reads_both, make): (_, _, _, Make) = match self.rng.u8(..6) {
            0 => {
                let model = a.model.zip(&b.model, |x, y| x * y).bounded()?;
                let make = Box::new(move |_: &Stage| x.get().cwise_mul(y.get()));
                (format!("{a}.cwise_mul({b})"), model, true, make)
            }
            1 if shape.1 < 40 => {
                let model = Dense {
                    shape: (shape.0, 2 * shape.1),
                    values: [&a.model.values[..], &b.model.values].concat(),
                };
                let make = move |stage: &Stage| Matrix::hstack(&stage.home, [x.get(), y.get()]);
                (format!("hstack({a}, {b})"), model, true, Box::new(make))
            }
            2 => {
                let model =
                    Dense::from_fn(shape, |i, j| if i >= j { a.model[(i, j)] } else { 0.0 });
                let make = move |_: &Stage| x.get().triangular(Side::Lower).to_dense();
                (
                    format!("the lower triangle of {a}"),
                    model,
                    false,
                    Box::new(make),
                )
            }
            3 => {
                let make = Box::new(move |_: &Stage| x.get().cast::<f32>().cast());
                (
                    format!("{a}, through f32"),
                    Dense::clone(&a.model),
                    false,
                    make,
                )
            }
            _ => {
                let make = Box::new(move |_: &Stage| x.get().copy_in(kind));
                (
                    format!("{a}.copy_in({kind:?})"),
                    Dense::clone(&a.model),
                    false,
                    make,
                )
            }
        };
        let causes = self.begin(&[&a, if reads_both { &b } else { &a }], None);
        self.produce(text, model, causes, make);
        Some(())
    }

    pub fn download(&mut self, a: MatrixVar) {
        let causes = self.begin(&[&a], None);
        let pending = self.expect(a.model.values.clone(), causes);
        self.note_on_stream(&pending);
        self.end(format!("{pending} = {a}.to_host()"), move |_| {
            pending.set(Started::download(a.lock().to_host()));
        });
    }

    pub fn observe(&mut self) -> Option<()> {
        let a = self.matrix();
        if !self.one_in(4) {
            self.download(a);
            return Some(());
        }
        let causes = self.begin_off_stream(&[&a], None);
        let pending = self.expect(Vec::new(), causes);
        self.end(format!("{pending} = {a}.ready()"), move |_| {
            pending.set(Started::done(a.lock().ready(), 0));
        });
        Some(())
    }

    /// A numerical failure that is soon gone, and whose download may be a launch list behind it.
    pub fn blunder(&mut self) -> Option<()> {
        self.blunders.then_some(())?;
        let causes = self.begin(&[], Some(ErrorKind::NotPositiveDefinite { pivot: 0 }));
        let a = self.declare(Dense::filled((1, 1), 0.0), causes);
        let out = a.clone();
        self.end(format!("{a} = the Cholesky factor of zero"), move |stage| {
            let llt = Llt::compute(Matrix::zeros(&stage.home, 1, 1), Side::Lower);
            out.set(llt.l().into_inner());
        });
        self.pause();
        self.download(a);
        Some(())
    }

    pub fn end_matrix(&mut self, a: MatrixVar) {
        if !self.one_in(3) {
            self.download(a.clone());
        }
        self.abandon(a, |a| a.handle.bytes());
    }
}
