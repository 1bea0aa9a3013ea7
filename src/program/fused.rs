//! Runs a call of a compiled program as one command.

use std::any::Any;
use std::slice;
use std::sync::Arc;

use super::arguments::{Given, write_record};
use super::untyped::{Parts, Untyped};
use crate::base::scalar::Dtype;
use crate::dense::{Operation, Word};
use crate::ir::program::Shape;
use crate::ir::program::linkage::{self, ALIGNMENT, DATA, HOST, result_bytes, room};
use crate::ir::{Delivery, Opcode, Space, View};
use crate::runtime::{Command, HeapBlock, Member, Memory, OpenGroups, Stream, Waiter};
use crate::{Device, DeviceMatrix, Result};

/// The most bytes of one call's arguments that its launch copies. That costs less than a pinned block, whose pool all
/// threads share.
const COPIED_RECORD: usize = 1024;

/// Gives host memory for one call's arguments.
#[inline]
fn record_memory(device: &Device, bytes: usize) -> Result<Memory> {
    match (bytes > COPIED_RECORD)
        .then(|| device.cached_pinned(bytes))
        .flatten()
    {
        Some(block) => Ok(Memory::Pooled(block)),
        None => HeapBlock::allocate(bytes, ALIGNMENT).map(Memory::Heap),
    }
}

pub(super) struct Fused {
    executable: Arc<dyn Any + Send + Sync>,
    data: Option<DeviceMatrix<Word>>,
    /// The [work](crate::ir::Call::work) in one problem.
    work: u64,
    can_fail: bool,
    pub is_gpu: bool,
    arguments: Vec<Shape>,
    results: Arc<[Shape]>,
    groups: OpenGroups,
}

impl Fused {
    pub fn new(
        device: &Device,
        executable: Arc<dyn Any + Send + Sync>,
        data: Option<DeviceMatrix<Word>>,
        (work, can_fail): (u64, bool),
        (arguments, results): (Vec<Shape>, Arc<[Shape]>),
    ) -> Self {
        let record: usize = arguments.iter().copied().map(room).sum();
        Self {
            groups: OpenGroups::new(device, record.max(ALIGNMENT), Arc::clone(&results)),
            executable,
            data,
            work,
            can_fail,
            is_gpu: device.is_gpu(),
            arguments,
            results,
        }
    }

    /// Gives a command what every call has.
    #[inline]
    fn prepare(&self, command: &mut Command<'_>) {
        command.carry(Arc::clone(&self.executable));
        command.constant(0, (self.work as f64, 0.0));
        if let Some(data) = &self.data {
            command.read(DATA, &data.handle, &data.view);
        }
    }

    /// Has a command write a record of results for each item.
    fn deliver_to_host(&self, command: &mut Command<'_>) {
        let bytes = result_bytes(&self.results) as u32;
        command.write_host(&View {
            stride: bytes,
            space: Space::Pinned,
            ..View::packed::<f64>(bytes / 8, 1)
        });
    }

    /// Begins a call that is a command of its own.
    #[inline]
    #[track_caller]
    fn begin<'a>(
        &self,
        device: &'a Device,
        given: &mut [Given<'_>],
        delivery: Delivery,
    ) -> Operation<'a> {
        let mut operation = Operation::new::<f64>(device, Opcode::Program(delivery));
        let mut bytes = 0;
        for ((given, &shape), port) in given
            .iter_mut()
            .zip(&self.arguments)
            .zip(self.results.len()..)
        {
            let Given::Device(argument) = given else {
                bytes += room(shape);
                continue;
            };
            if argument.matrix.view.conjugated {
                *argument = argument.clone().packed();
            }
            operation.input(linkage::operand(port), &argument.matrix);
        }
        self.prepare(&mut operation);
        match (bytes > 0).then(|| record_memory(device, bytes)) {
            Some(Ok(memory)) => {
                // SAFETY: the memory is the host's, has so many bytes, and is no one else's yet.
                let record =
                    unsafe { slice::from_raw_parts_mut(memory.address() as *mut _, bytes) };
                write_record(given, &self.arguments, record);
                operation.use_host(HOST as u16, memory, View::packed::<u8>(bytes as u32, 1));
            }
            Some(Err(error)) => operation.refuse(error),
            None => {}
        }
        operation
    }

    /// Starts a call on checked arguments, whose results stay on the device.
    #[inline]
    #[track_caller]
    pub fn call(&self, device: &Device, given: &mut [Given<'_>]) -> (Parts, Waiter) {
        let can_fail = self.can_fail;
        let (mut operation, mut results) = (
            self.begin(device, given, Delivery::Device { can_fail }),
            Parts::new(),
        );
        for (port, &shape) in self.results.iter().enumerate() {
            results.push(Untyped::create(
                &mut operation,
                linkage::operand(port),
                shape,
            ));
        }
        (results, operation.submit())
    }

    /// Starts a call on checked arguments, whose results go to the host.
    #[inline]
    #[track_caller]
    pub fn call_host(&self, device: &Device, given: &mut [Given<'_>]) -> Result<Member> {
        if Stream::is_running() || given.iter().any(|given| matches!(given, Given::Device(_))) {
            let mut operation = self.begin(device, given, Delivery::Host);
            self.deliver_to_host(&mut operation);
            return Ok(self.groups.alone(operation.submit()));
        }
        let site = crate::base::call_site::current();
        let begin = || {
            let mut command =
                Command::new(device, Opcode::Program(Delivery::HostGroup), Dtype::F64);
            command.locate(site);
            self.prepare(&mut command);
            self.deliver_to_host(&mut command);
            command
        };
        let fill = |record: &mut [_]| write_record(given, &self.arguments, record);
        self.groups.join(device, fill, begin)
    }
}
