//! The threads and tasks that sleep until a sync ends.

use std::collections::VecDeque;
use std::task::Waker;

use crate::primitives::thread::{self, Thread};
use crate::progress::Goal;

/// Each waiter is listed with the sequence number that it waits to see.
#[derive(Default)]
pub(crate) struct Waiters {
    threads: Vec<(u64, Thread)>,
    /// Sorted, since there may be very many.
    tasks: VecDeque<(u64, Waker)>,
}

impl Waiters {
    pub fn add_current_thread(&mut self, goal: Goal) {
        let sequence = match goal {
            Goal::Visible(sequence) => sequence,
            // Such waiters are rare, so they are simply woken after every sync.
            Goal::Synced(_) => 0,
        };
        self.threads.push((sequence, thread::current()));
    }

    pub fn add_task(&mut self, sequence: u64, waker: &Waker) {
        let end = self.tasks.partition_point(|task| task.0 <= sequence);
        let mut same_ticket = self.tasks.range(..end).rev().take_while(|task| task.0 == sequence);
        if !same_ticket.any(|task| task.1.will_wake(waker)) {
            self.tasks.insert(end, (sequence, waker.clone()));
        }
    }

    /// Removes the waiters up to `visible`, and one more thread, which is to lead the next sync.
    pub fn take_ready(&mut self, visible: u64) -> Self {
        let mut threads: Vec<_> =
            self.threads.extract_if(.., |thread| thread.0 <= visible).collect();
        threads.extend(self.threads.pop());
        let ready_tasks = self.tasks.partition_point(|task| task.0 <= visible);
        Self { threads, tasks: self.tasks.drain(..ready_tasks).collect() }
    }

    pub fn wake(self) {
        self.threads.into_iter().for_each(|(_, thread)| thread.unpark());
        self.tasks.into_iter().for_each(|(_, waker)| waker.wake());
    }
}
