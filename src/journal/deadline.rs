//! Leases that were not settled in time.

use super::{
    ConsumerId, Ended, Journal, NEVER, Now, Ordering,
    consumer::{Lease, Miss},
    settle::Blame,
};

impl Journal {
    /// Call it often: a deadline is missed at the first call after it.
    pub fn tick(&mut self, now: Now) {
        while let Some((&id, _)) = self.consumers.iter().find(|(_, consumer)| consumer.next_deadline <= now.steady) {
            let late = self.consumers[&id].leases().filter(|lease| lease.deadline <= now.steady);
            for lease in late.map(|lease| lease.id).collect::<Vec<_>>() {
                self.miss(id, lease, now);
            }
            let deadline = now.steady + self.rules.ack_deadline;
            let consumer = self.consumer(id);
            consumer.start_deadline(deadline);
            consumer.next_deadline = consumer.leases().map(|lease| lease.deadline).min().unwrap_or(NEVER);
        }
        self.end_absent(now);
        self.watch_depth(now);
        self.upkeep.watch_clock(now);
    }

    /// A consumer that has stopped reading cannot be sent more, so it would never miss its second deadline.
    fn end_absent(&mut self, now: Now) {
        let mut hung = Vec::new();
        for (&id, consumer) in self.consumers.iter_mut().filter(|(id, each)| **id != ConsumerId::PULL && !each.pushes) {
            if consumer.idle || consumer.in_flight() > 0 || consumer.ended.is_some() {
                consumer.absent_since = None;
            } else if *consumer.absent_since.get_or_insert(now.steady) + self.rules.ack_deadline <= now.steady {
                hung.push(id);
            }
        }
        hung.into_iter().for_each(|id| self.end_hung(id));
    }

    fn miss(&mut self, id: ConsumerId, lease: u64, now: Now) {
        if self.consumer(id).miss.is_some() {
            return self.end_hung(id);
        }
        let consumer = self.consumer(id);
        let Some(lease) = consumer.end(lease) else { return };
        let silent = id != ConsumerId::PULL && !consumer.heard;
        if id != ConsumerId::PULL {
            consumer.miss = Some(Miss { offset: lease.claim.offset, silent });
        }
        let reason = format!("not settled within the deadline of {} ms", self.rules.ack_deadline);
        // The deadline was its wait.
        self.fail(id, lease, if silent { Blame::Suspected } else { Blame::Retry }, &reason, Some(0), now);
        if self.rules.ordering == Ordering::Ordered {
            self.end_leases(id, |later: &Lease| later.id > lease.id);
            self.rewind(id);
        }
        self.stirred = true;
    }

    /// Two misses with no word between them: the consumer is at fault, not the events.
    fn end_hung(&mut self, id: ConsumerId) {
        if let Some(first) = self.consumer(id).miss.take().filter(|first| first.silent)
            && self.is_waiting(first.offset)
            && let Some(mut note) = self.pages.note(first.offset).cloned()
        {
            note.failures = note.failures.saturating_sub(1);
            self.annotate(first.offset, note);
        }
        self.note_death(id);
        self.end_leases(id, |_| true);
        self.consumer(id).ended = Some(Ended::Hung);
    }
}
