//! Steps on users' streams, whose order shows in their first failure, in kernels that count, and in
//! what is ready once a stream is.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::FutureExt;

use super::awaits::{judge, timer};
use super::builder::{Builder, replace};
use super::variables::{Given, Pending, Started, StreamVar};
use crate::{ErrorKind, Kernel, Stream};

impl Builder {
    /// Puts the step, whose commands fail with these `kinds`, on a stream.
    pub fn enter(&mut self, stream: StreamVar, kinds: Vec<ErrorKind>) {
        self.touch(&stream);
        let causes = match stream.causes.is_empty() {
            true => self.anew(kinds),
            false => stream.causes.clone(),
        };
        self.stream = Some(stream.becomes(Given::clone(&stream.model), causes));
        self.give(|_| {});
    }

    /// Notes what the step gives its stream, if it has one.
    fn give(&mut self, note: impl FnOnce(&mut Given)) {
        if let Some(stream) = &mut self.stream {
            note(Arc::make_mut(&mut stream.model));
            replace(&mut self.streams, stream.clone());
        }
    }

    pub fn note_on_stream(&mut self, download: &Pending) {
        self.give(|given| given.downloads.push(download.id));
    }

    pub fn use_stream(&mut self) -> Option<()> {
        match self.rng.choice(&self.streams).cloned() {
            Some(stream) if self.rng.bool() => self.tick(stream),
            Some(stream) if self.rng.bool() => self.await_stream(stream),
            _ => {
                self.begin_off_stream(&[], None);
                let stream = self.declare(Given::default(), Vec::new());
                self.streams.push(stream.clone());
                self.end(format!("{stream} = a stream"), move |stage| {
                    stream.set(Stream::new(&stage.home));
                });
            }
        }
        Some(())
    }

    /// A kernel with no operands, which fails unless those before it on the stream have run.
    fn tick(&mut self, stream: StreamVar) {
        let (ticks, counter) = (stream.model.ticks, Arc::clone(&stream.model.counter));
        self.begin_off_stream(&[], None);
        self.enter(stream, Vec::new());
        self.give(|given| given.ticks += 1);
        let done = self.expect(Vec::new(), Vec::new());
        let count = move || match counter.fetch_add(1, Ordering::Relaxed) == ticks {
            true => Ok(()),
            false => Err("it ran out of its turn".into()),
        };
        self.end(format!("{done} = tick {ticks}"), move |stage| {
            let twin = count.clone();
            let kernel = Kernel::from_launcher("tick", move |_, _| count(), move |_| twin());
            // SAFETY: it touches no memory of the device's.
            done.set(Started::done(
                unsafe { kernel.launch(&stage.home).start() },
                0,
            ));
        });
    }

    fn await_stream(&mut self, stream: StreamVar) {
        self.begin_off_stream(&[&stream], None);
        let is_on_it = |pending: &&Pending| stream.model.downloads.contains(&pending.id);
        let mut downloads = Vec::new();
        for pending in Vec::from_iter(self.pending.iter().filter(is_on_it).cloned()) {
            self.touch(&pending);
            downloads.push((self.first_kinds(&pending.causes), pending));
        }
        let (kinds, text) = (self.first_kinds(&stream.causes), format!("await {stream}"));
        let wait = async move {
            judge(stream.get().await.map(|()| Vec::new()), &[], &kinds)?;
            for (kinds, pending) in downloads {
                if let Some(started) = pending.take() {
                    let outcome = started.future.now_or_never();
                    let outcome = outcome.ok_or_else(|| format!("{pending} is not ready"))?;
                    judge(outcome, &pending.model, &kinds)?;
                }
            }
            Ok(())
        };
        self.end_with(text, Box::new(|_| Some(wait.boxed())));
    }

    pub fn end_stream(&mut self, stream: StreamVar) {
        if self.rng.bool() {
            self.await_stream(stream.clone());
        }
        let (given, text) = (
            Arc::clone(&stream.model),
            format!("see that all of {stream}'s ticks run"),
        );
        self.abandon(stream, |_| 0);
        if given.ticks > 0 {
            let wait = async move {
                while given.counter.load(Ordering::Relaxed) < given.ticks {
                    timer(1).await;
                }
                Ok(())
            };
            self.begin_off_stream(&[], None);
            self.end_with(text, Box::new(|_| Some(wait.boxed())));
        }
    }
}
