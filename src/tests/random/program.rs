//! A program: steps over shared variables, each step on one of a few threads.
//!
//! A step waits only for its thread, and for the earlier steps that use one of its variables. So
//! the threads race, on variables that may share storage, and yet each value is that of running
//! the steps in order.

use std::any::Any;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use futures::channel::oneshot;
use futures::future::BoxFuture;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use crate::{Device, ErrorKind, Kernel};

pub const THREADS: usize = 3;

/// How a step disagrees with the model, if it does.
pub type Verdict = Result<(), String>;

/// Makes a step's calls, and gives what its thread then waits for.
pub type Action = Box<dyn FnOnce(&Stage) -> Option<BoxFuture<'static, Verdict>> + Send>;

/// What the programs run on.
pub struct Stage {
    pub home: Device,
    /// The other end of `to_device`.
    pub abroad: Device,
    pub axpy: Kernel,
    /// What has been forgotten, each with the most bytes that it may own. To the library this is
    /// `mem::forget`, but the test can go on to show that nothing else was left.
    pub forgotten: Mutex<Vec<(Box<dyn Any + Send>, usize)>>,
}

/// For each thread, the number after that of its last step that is known to be done.
pub type Clock = [usize; THREADS];

pub struct Step {
    pub text: String,
    pub thread: usize,
    pub action: Action,
    pub waits: Vec<oneshot::Receiver<()>>,
    pub signals: Vec<oneshot::Sender<()>>,
}

/// A failure, and the step that it begins in.
#[derive(Clone, Copy, PartialEq)]
pub struct Cause {
    pub step: usize,
    pub kind: ErrorKind,
}

/// A variable's name, and all the failures that have reached it.
#[derive(Clone)]
pub struct Tag {
    pub id: usize,
    pub causes: Vec<Cause>,
}

/// A variable, and what the model says that it holds at one point of the program. Unless a step
/// takes its value, that is dropped with the last step that uses it.
pub struct Var<T, M> {
    pub tag: Tag,
    pub model: Arc<M>,
    cell: Arc<Mutex<Option<T>>>,
}

impl<T, M> Var<T, M> {
    pub fn new(tag: Tag, model: M) -> Self {
        let (model, cell) = (Arc::new(model), Arc::default());
        Self { tag, model, cell }
    }

    /// The same variable after a write.
    pub fn becomes(&self, model: M, causes: Vec<Cause>) -> Self {
        Self {
            tag: Tag { causes, ..self.tag },
            model: Arc::new(model),
            cell: Arc::clone(&self.cell),
        }
    }

    pub fn set(&self, value: T) {
        *self.cell.lock() = Some(value);
    }

    pub fn take(&self) -> Option<T> {
        self.cell.lock().take()
    }

    pub fn lock(&self) -> MappedMutexGuard<'_, T> {
        MutexGuard::map(self.cell.lock(), |cell| cell.as_mut().unwrap())
    }

    pub fn get(&self) -> T
    where
        T: Clone,
    {
        self.lock().clone()
    }
}

impl<T, M> Clone for Var<T, M> {
    fn clone(&self) -> Self {
        Self {
            tag: self.tag.clone(),
            model: Arc::clone(&self.model),
            cell: Arc::clone(&self.cell),
        }
    }
}

impl<T, M> Deref for Var<T, M> {
    type Target = Tag;

    fn deref(&self) -> &Tag {
        &self.tag
    }
}

impl<T, M> fmt::Display for Var<T, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}", self.id)
    }
}
