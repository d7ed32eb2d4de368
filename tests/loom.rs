//! Checks the pool's lock-free structures under every interleaving and memory order, by compiling
//! their own source against loom's atomics.

use loom::cell::UnsafeCell;
use loom::sync::{Arc, atomic};
use loom::thread;

#[allow(dead_code)]
#[path = "../src/pool/free_list.rs"]
mod free_list;
#[allow(dead_code)]
#[path = "../src/pool/mpsc_list.rs"]
mod mpsc_list;
#[allow(dead_code)]
#[path = "../src/pool/slots.rs"]
mod slots;

use free_list::FreeList;
use mpsc_list::MpscList;
use slots::{NONE, Slots};

struct World {
    slots: Slots,
    free_list: FreeList,
    mpsc_list: MpscList,
    /// Stands for each frame's bytes. Loom fails any two accesses that nothing orders.
    bytes: Vec<UnsafeCell<()>>,
}

impl World {
    fn new(frames: u32) -> Self {
        let bytes = (0..frames).map(|_| UnsafeCell::new(())).collect();
        Self {
            slots: Slots::new(frames),
            free_list: FreeList::empty(),
            mpsc_list: MpscList::new(),
            bytes,
        }
    }

    fn write(&self, frame: u32) {
        self.bytes[frame as usize].with_mut(|_| ());
    }

    fn take(&self) -> Vec<u32> {
        let mut batch = Vec::new();
        self.free_list.take(&self.slots, &mut batch);
        batch.iter().for_each(|&frame| self.write(frame));
        batch
    }

    fn put(&self, batch: &[u32]) {
        if !batch.is_empty() {
            self.free_list.put(&self.slots, batch);
        }
    }

    fn collect(&self) -> Vec<u32> {
        let listed = |frame: u32| (frame != NONE).then_some(frame);
        let oldest = listed(self.mpsc_list.take_all(&self.slots, drop));
        std::iter::successors(oldest, |&frame| listed(self.slots.get(frame).link()))
            .inspect(|&frame| self.write(frame))
            .collect()
    }
}

/// One thread takes two batches and puts the first back while the other thread is in the middle of
/// a take. In that interleaving, a stack without a change count would hand out a batch twice.
#[test]
fn free_list_never_gives_one_frame_to_two_owners() {
    loom::model(|| {
        let world = Arc::new(World::new(4));
        [&[0][..], &[1], &[2, 3]].iter().for_each(|batch| world.put(batch));
        let other = thread::spawn({
            let world = world.clone();
            move || {
                let (first, second) = (world.take(), world.take());
                world.put(&first);
                second
            }
        });
        let mut frames = world.take();
        frames.extend(other.join().unwrap());
        assert_eq!(world.free_list.len(), 4 - frames.len());
        frames.extend((0..3).flat_map(|_| world.take()));
        frames.sort_unstable();
        assert_eq!(frames, [0, 1, 2, 3]);
    });
}

#[test]
fn mpsc_list_delivers_each_frame_once_in_its_senders_order_and_loses_no_wake_up() {
    loom::model(|| {
        let world = Arc::new(World::new(4));
        let senders = [[0, 1], [2, 3]].map(|frames| {
            let world = world.clone();
            thread::spawn(move || {
                frames.iter().for_each(|&frame| world.write(frame));
                world.mpsc_list.add(&world.slots, frames.into_iter())
            })
        });
        let early = world.collect();
        let wake_ups = senders
            .into_iter()
            .flat_map(|sender| sender.join())
            .filter(|&needs_waking| needs_waking);
        let wake_ups = wake_ups.count();
        let late = world.collect();
        assert_eq!(wake_ups, usize::from(!early.is_empty()) + usize::from(!late.is_empty()));
        let all = [early, late].concat();
        assert!(all == [0, 1, 2, 3] || all == [2, 3, 0, 1], "{all:?}");
    });
}
