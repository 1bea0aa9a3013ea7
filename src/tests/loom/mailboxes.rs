//! The mailbox, the release queue, and deferred drops.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::channel::mailbox::{Mailbox, ReleaseQueue};
use super::memory::deferred_drop;
use super::primitives::{AtomicU8, thread};
use super::{check, never_spin};

fn send_and_receive() {
    let mailbox = Arc::new(Mailbox::<Vec<u8>>::default());
    let senders = [vec![1, 2], vec![3]].map(|items| {
        let mailbox = Arc::clone(&mailbox);
        thread::spawn(move || items.into_iter().for_each(|item| mailbox.send(item)))
    });
    let mut inbox = Vec::new();
    while inbox.len() < 3 {
        mailbox.wait();
        mailbox.take(|items| inbox.append(items));
    }
    senders
        .into_iter()
        .for_each(|sender| sender.join().unwrap());
    assert!(!mailbox.has_news(), "a stale flag keeps the receiver awake");
    inbox.retain(|&item| item != 3);
    assert_eq!(inbox, [1, 2]);
}

#[test]
fn a_receiver_gets_all_that_is_sent() {
    check(2, send_and_receive);
    check(2, || {
        never_spin();
        send_and_receive();
    });
}

#[test]
fn closing_ends_the_receiver_and_loses_nothing_that_was_accepted() {
    check(3, || {
        never_spin();
        let mailbox = Arc::new(Mailbox::<Vec<u8>>::default());
        let [first, second] = [(); 2].map(|()| Arc::clone(&mailbox));
        let sender = thread::spawn(move || first.post(|items| items.push(1)).is_some());
        thread::spawn(move || second.close());
        let (mut inbox, mut open) = (Vec::new(), true);
        while open {
            mailbox.wait();
            open = mailbox.take(|items| inbox.append(items));
        }
        assert_eq!(inbox.len(), usize::from(sender.join().unwrap()));
    });
}

#[test]
fn a_release_notifies_and_follows_its_command() {
    check(2, || {
        never_spin();
        let shared = Arc::new((Mailbox::<Vec<u8>>::default(), ReleaseQueue::new()));
        for key in [1, 2] {
            let shared = Arc::clone(&shared);
            thread::spawn(move || {
                if key == 1 {
                    shared.0.send(key);
                }
                shared.1.push(key, &shared.0);
            });
        }
        let ((submissions, releases), mut commands, mut count) = (&*shared, Vec::new(), 0);
        // As the scheduler collects.
        while count < 2 {
            let mut released = Vec::new();
            submissions.wait();
            submissions.take(|sent| commands.append(sent));
            releases.take_with(&mut released, submissions, |sent| commands.append(sent));
            assert!(!released.contains(&1) || commands == [1]);
            count += released.len();
        }
    });
}

#[test]
fn every_deferred_task_runs() {
    check(3, || {
        let done = Arc::new(AtomicU8::new(0));
        for _ in 0..2 {
            let done = Arc::clone(&done);
            deferred_drop::defer(move || _ = done.fetch_add(1, Relaxed));
        }
        while !deferred_drop::is_idle() {
            thread::yield_now();
        }
        assert_eq!(done.load(Relaxed), 2, "a task was lost");
    });
}
