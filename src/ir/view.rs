//! A matrix in memory, as plain data.

/// Where memory lies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Space {
    #[default]
    Device,
    /// Memory that is moved between the host and the device by the driver, as either touches it.
    Managed,
    /// A matrix's storage in host memory that the device reaches too.
    Mapped,
    /// Host memory that the device reaches, for the host's side of transfers.
    Pinned,
    /// Ordinary host memory.
    Heap,
    /// Page-locked host memory, which only the copy engine is sure to reach.
    Remote,
    /// Device memory that a user allocated.
    Adopted,
    /// Device memory that a user allocated, and that must not be written.
    Viewed,
}

impl Space {
    /// The spaces that the runtime allocates, by their numbers.
    pub const POOLED: [Self; 4] = [Self::Device, Self::Managed, Self::Mapped, Self::Pinned];
}

/// A matrix in memory, or one for each item of a batch. Its dimensions are at most `i32::MAX`.
///
/// `rows` and `cols` are those of the matrix that it stands for, after any transposition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct View {
    /// The address of the first element. Until the launch it is the offset in bytes from the start of its
    /// buffer.
    pub address: u64,
    pub rows: u32,
    pub cols: u32,
    /// The elements from one column to the next, or if it is transposed from one row to the next.
    pub ld: u32,
    /// The bytes from one item of a batch to the next. With zero, all items share this matrix.
    pub stride: u32,
    /// The bytes in an element. Zero marks an operand that is absent.
    pub element: u8,
    pub space: Space,
    pub transposed: bool,
    /// Whether the elements are conjugated. It is never set for a real type.
    pub conjugated: bool,
}

impl View {
    /// A column-major matrix of `E` without gaps, at offset zero.
    #[inline]
    pub fn packed<E>(rows: u32, cols: u32) -> Self {
        Self {
            rows,
            cols,
            ld: rows.max(1),
            element: size_of::<E>() as u8,
            ..Self::default()
        }
    }

    #[inline]
    pub fn is_present(&self) -> bool {
        self.element != 0
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.rows as usize * self.cols as usize
    }

    /// The bytes in one item's elements.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.len().saturating_mul(self.element.into())
    }

    /// The bytes from the first element of `count` items to the end of the last, if they have no gaps.
    #[inline]
    pub fn span(&self, count: u32) -> usize {
        match count {
            1 => self.bytes(),
            _ if self.stride == 0 && count > 0 => self.bytes(),
            _ => (self.stride as usize).saturating_mul(count as usize),
        }
    }

    /// The elements from one row to the next, and from one column to the next.
    #[inline]
    pub fn steps(&self) -> (usize, usize) {
        match self.transposed {
            false => (1, self.ld as usize),
            true => (self.ld as usize, 1),
        }
    }

    /// Whether the matrix is neither transposed nor conjugated.
    #[inline]
    pub fn is_plain(&self) -> bool {
        !self.transposed && !self.conjugated
    }

    /// Whether the matrix is plain, and `count` items of it have no gaps.
    #[inline]
    pub fn is_packed(&self, count: u32) -> bool {
        self.is_plain()
            && (self.ld == self.rows || self.cols <= 1 || self.rows == 0)
            && (count <= 1 || self.stride as usize == self.bytes())
    }

    /// One item of a batch.
    #[inline]
    pub fn item(self, index: u32) -> Self {
        Self {
            address: self.address + u64::from(index) * u64::from(self.stride),
            stride: 0,
            ..self
        }
    }

    pub fn transpose(self) -> Self {
        Self {
            rows: self.cols,
            cols: self.rows,
            transposed: !self.transposed,
            ..self
        }
    }

    /// The same matrix, not transposed if it is a vector that can be described so.
    #[inline]
    pub fn simplified(self) -> Self {
        let ld = match self.transposed {
            true if self.rows <= 1 => 1,
            true if self.cols <= 1 && self.ld == 1 => self.rows,
            _ => return self,
        };
        Self {
            ld,
            transposed: false,
            ..self
        }
    }

    /// The block of this shape whose first element is at (`top`, `left`).
    pub fn block(self, top: u32, left: u32, rows: u32, cols: u32) -> Self {
        let (down, across) = self.steps();
        let elements = u64::from(top) * down as u64 + u64::from(left) * across as u64;
        // This can wrap only for a matrix that was refused as too large, which no launch reads.
        let offset = elements.wrapping_mul(self.element.into());
        Self {
            address: self.address.wrapping_add(offset),
            rows,
            cols,
            ..self
        }
    }
}
