//! What a kernel is given, as `common.cuh` declares it.

use crate::ir::{Call, LISTED_ARGS, STATUS, View};

/// One operation of a launch.
#[derive(Clone, Copy, Default)]
#[repr(C, align(16))]
pub(crate) struct Item {
    pub p: [u64; LISTED_ARGS],
    pub report: u64,
    pub download: u64,
    pub ld: [u32; LISTED_ARGS],
    pub m: u32,
    pub n: u32,
    pub k: u32,
    pub flags: u32,
    pub forms: u32,
    pub constants: [[f64; 2]; 2],
}

const _: () = assert!(size_of::<Item>() == 128);

impl Item {
    /// An item with the shape of its first operand.
    #[inline(always)]
    pub fn new(args: &[View], flags: u32, report: u64) -> Self {
        let mut item = Self {
            m: args[0].rows,
            n: args[0].cols,
            flags,
            report,
            ..Self::default()
        };
        for (index, arg) in args.iter().enumerate() {
            (item.p[index], item.ld[index]) = (arg.address, arg.ld);
            item.forms |=
                (u32::from(arg.transposed) | u32::from(arg.conjugated) << 1) << (2 * index);
        }
        item
    }

    /// A call's item, with its operands in the order of its opcode.
    #[inline(always)]
    pub fn of(call: &Call, flags: u32) -> Self {
        Self {
            download: call.download,
            constants: call.constants.map(|z| [z.re, z.im]),
            ..Self::new(&call.args, flags, call.report)
        }
    }
}

/// The one parameter of every kernel.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Launch {
    pub first: Item,
    /// The address of the items, or zero if they follow `first` at these strides.
    pub table: u64,
    pub count: u32,
    pub strides: [u32; LISTED_ARGS],
    pub download_stride: u32,
    pub status_stride: u32,
}

impl Launch {
    /// All items of `call`. `first` is the first, with its operands in the order of the call's.
    pub fn strided(call: &Call, mut first: Item) -> Self {
        let mut launch = Self {
            count: call.count,
            strides: call.operands().map(|view| view.stride),
            ..Self::default()
        };
        if first.download != 0 {
            launch.download_stride = call.bytes() as u32;
        }
        if call.has_status {
            (first.report, launch.status_stride) = (call.args[STATUS].address, 4);
        }
        Self { first, ..launch }
    }
}
