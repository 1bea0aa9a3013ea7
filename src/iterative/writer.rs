//! Scripts that may pause for the host to apply an operator, and the loop that runs them.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};

use futures::future::BoxFuture;

use super::vectors::give_way;
use crate::ir::script::{BEGIN, Expr, Vector};
use crate::ranks::Ranks;
use crate::sparse::script::{Builder, Run, SLICE, State};
use crate::{Device, DeviceMatrix, Result, Scalar};

/// The code of the pause for the first operator.
const FIRST_OPERATOR: u32 = 64;

type Answer<T> = Result<DeviceMatrix<T>>;

/// What the host does with a column.
pub(super) enum Operator<T: Scalar> {
    /// It starts operations. That is cheap, so it is done before the script is known to have asked.
    Start(Box<dyn Fn(DeviceMatrix<T>) -> Answer<T> + Send + Sync>),
    Await(Box<dyn Fn(DeviceMatrix<T>) -> BoxFuture<'static, Answer<T>> + Send + Sync>),
}

struct Request<T: Scalar> {
    operator: Operator<T>,
    input: Vector,
    output: Vector,
}

pub(super) struct Writer<T: Scalar> {
    builder: Builder<T>,
    requests: Vec<Request<T>>,
}

impl<T: Scalar> Writer<T> {
    pub fn new(device: &Device, ranks: &Ranks) -> Self {
        Self {
            builder: Builder::among(device, ranks),
            requests: Vec::new(),
        }
    }

    pub fn needs_host(&self) -> bool {
        !self.requests.is_empty()
    }

    /// Has the host apply an operator, whose result has `len` elements. All such steps lie in one loop, which takes
    /// each in turn.
    pub fn ask(&mut self, operator: Operator<T>, x: impl Into<Expr>, len: usize) -> Vector {
        // The host reads the first column of an operand.
        let input = match self.store(x) {
            column if column.column.is_some() => self.vector_of(column.len, column),
            vector => vector,
        };
        let zeros = DeviceMatrix::zeros(self.device(), len, 1);
        let (output, code) = (
            self.input(&zeros),
            FIRST_OPERATOR + self.requests.len() as u32,
        );
        self.pause_if(1.0, code);
        self.requests.push(Request {
            operator,
            input,
            output,
        });
        output
    }

    /// Runs the script to a pause of its own, and shows `look` each state on the way. `log` and `repeats` are as for
    /// [`Builder::finish`].
    pub async fn run(
        self,
        log: usize,
        repeats: usize,
        mut look: impl FnMut(&State),
    ) -> Result<(Run<T>, State)> {
        let ranks = self.ranks().clone();
        let (mut run, requests) = (self.builder.finish(log, repeats), self.requests);
        run.submit(BEGIN);
        let mut states = VecDeque::from([run.state()]);
        loop {
            // Behind a slow operator the state is always ready. Such a solve could otherwise not be stopped.
            give_way().await;
            let state = states.pop_front().expect("a call is in flight").await?;
            look(&state);
            if state.code() == SLICE {
                // With a second in flight, the device does not wait for the host between slices.
                while states.len() < if requests.is_empty() { 2 } else { 1 } {
                    run.submit(SLICE);
                    states.push_back(run.state());
                }
                continue;
            }
            let Some(first) = state.code().checked_sub(FIRST_OPERATOR) else {
                return Ok((run, state));
            };
            let turn = requests.iter().zip(FIRST_OPERATOR..).skip(first as usize);
            for (request, code) in turn {
                let column = |run: &Run<T>| run.get(request.input).copy().into_inner();
                let answer = match &request.operator {
                    Operator::Start(start) => ranks.enter(|| start(column(&run)))?,
                    Operator::Await(solve) if code == state.code() => {
                        ranks.enter(|| solve(column(&run))).await?
                    }
                    Operator::Await(_) => break,
                };
                run.replace(request.output, answer);
                run.submit(code);
            }
            states.push_back(run.state());
        }
    }
}

impl<T: Scalar> Deref for Writer<T> {
    type Target = Builder<T>;

    fn deref(&self) -> &Builder<T> {
        &self.builder
    }
}

impl<T: Scalar> DerefMut for Writer<T> {
    fn deref_mut(&mut self) -> &mut Builder<T> {
        &mut self.builder
    }
}
