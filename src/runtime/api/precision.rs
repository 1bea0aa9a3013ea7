//! The precision of the products that this thread starts.

use std::cell::Cell;

use crate::Precision;

thread_local! {
    static CURRENT: Cell<Precision> = const { Cell::new(Precision::Default) };
}

impl Precision {
    /// Calls `f`, and gives this precision to the products that it writes on this thread.
    ///
    /// If calls of `run` are nested, the innermost counts. An `async` block that `f` returns runs
    /// later, so its products are not affected. An iterative solve that `f` starts keeps the precision to its end.
    ///
    /// # Examples
    ///
    /// ```
    /// use linflow::{Device, DeviceMatrix, Precision};
    ///
    /// # futures::executor::block_on(async {
    /// let a = DeviceMatrix::filled(&Device::auto().await?, 256, 256, 0.5_f32);
    /// let square = Precision::Tf32.run(|| &a * &a);
    /// assert_eq!(square.element(0, 0).await?, 64.0);
    /// # Ok::<(), linflow::Error>(()) }).unwrap();
    /// ```
    pub fn run<R>(self, f: impl FnOnce() -> R) -> R {
        struct Restore(Precision);

        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(self.0);
            }
        }

        let _restore = Restore(CURRENT.replace(self));
        f()
    }

    #[inline]
    pub(crate) fn current() -> Self {
        CURRENT.get()
    }
}
