//! A kernel's arguments: an `Item` for each problem, and the `Launch` that holds them.

use crate::ir::{Call, LISTED_ARGS, STATUS, View, shared};

shared! {
    HEADER = "item.h";

    /// The most operands of an item.
    const ARGS: usize = LISTED_ARGS;

    /// One operation of a launch.
    #[repr(align(16))]
    pub(crate) struct Item {
        /// The operands' addresses. Each is aligned only to its element, and null if it is absent.
        pub p: [u64; ARGS] as "void*[ARGS]",
        pub report: u64 as "Report*",
        /// The target of an inline download, or null: mapped host memory for the output, without gaps.
        pub download: u64 as "T*",
        pub ld: [u32; ARGS] as "int[ARGS]",
        pub m: u32 as "int",
        pub n: u32 as "int",
        pub k: u32 as "int",
        pub flags: u32 as "unsigned",
        /// Two bits for each operand: transposed, and above it conjugated.
        pub forms: u32 as "unsigned",
        pub constants: [[f64; 2]; 2] as "double[2][2]",
    }

    /// The one parameter of every kernel but the chain's.
    pub(crate) struct Launch {
        pub first: Item as "Item",
        /// The address of the items, or null if they follow `first` at the strides. The table lies in mapped
        /// host memory, so each read of it crosses the bus.
        pub table: u64 as "const Item*",
        pub count: u32 as "unsigned",
        /// The bytes from one item's operands to the next's. The other strides are in bytes too.
        pub strides: [u32; ARGS] as "unsigned[ARGS]",
        pub download_stride: u32 as "unsigned",
        /// The stride of the statuses. Unless it is zero, an item's report is only a `code`, in device memory
        /// and not yet zeroed.
        pub status_stride: u32 as "unsigned",
    }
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

    /// The elements in an m×n matrix.
    #[inline]
    pub fn elements(&self) -> u64 {
        u64::from(self.m) * u64::from(self.n)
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

impl Launch {
    /// A launch of all items of `call`. `first` is the first, with its operands in the order of the
    /// call's.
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
