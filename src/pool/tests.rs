use super::*;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

fn pool() -> Arc<Pool> {
    Pool::new(ByteCount(2 << 20), 2048).unwrap()
}

fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|i| (i % 251) as u8).collect()
}

fn bytes(pool: &Pool, packet: &Packet) -> Vec<u8> {
    pool.segments(packet).flatten().copied().collect()
}

#[test]
fn a_long_packet_reads_back_whole_and_across_frames() {
    let pool = pool();
    let mut cache = Cache::new(&pool);
    let packet = cache.store(&pattern(4170)).unwrap();
    assert_eq!((packet.wire_len(), packet.frames()), (4170, 3));
    assert_eq!(bytes(&pool, &packet), pattern(4170));
    for offset in [0, 1788, 1789, 1791, 1792, 4166] {
        assert_eq!(pool.read::<4>(&packet, offset), pattern(4170)[offset..offset + 4]);
    }
    cache.free(packet);
    assert_eq!(cache.available(), pool.frames());
}

#[test]
fn editing_the_ends_moves_no_payload_and_frees_emptied_frames() {
    let pool = pool();
    let mut cache = Cache::new(&pool);
    let mut packet = cache.store(&pattern(3600)).unwrap();
    let payload = pool.head(&packet)[50..].as_ptr();
    cache.truncate(&mut packet, 3584);
    pool.strip(&mut packet, 50);
    pool.prepend(&mut packet, b"new");
    assert_eq!(pool.head(&packet)[3..].as_ptr(), payload);
    assert_eq!(bytes(&pool, &packet), [b"new", &pattern(3584)[50..]].concat());
    assert_eq!((packet.wire_len(), packet.frames()), (3537, 2));
    assert_eq!(cache.available(), pool.frames() - 2);
}

#[test]
fn one_cache_can_use_the_whole_pool() {
    let pool = pool();
    let mut cache = Cache::new(&pool);
    let packets: Vec<_> = std::iter::from_fn(|| cache.store(b"x")).collect();
    assert_eq!(packets.len(), pool.frames());
    packets.into_iter().for_each(|packet| cache.free(packet));
    drop(cache);
    assert_eq!(pool.free_frames(), pool.frames());
}

#[test]
#[should_panic(expected = "another pool")]
fn reading_a_packet_through_another_pool_panics() {
    let packet = Cache::new(&pool()).store(b"x").unwrap();
    pool().head(&packet);
}

#[test]
fn a_pool_larger_than_memory_is_refused() {
    let error = Pool::new(ByteCount(1 << 50), 2048).err().unwrap();
    assert!(error.to_string().contains("smaller --pool"), "{error}");
}

#[test]
fn packets_handed_between_threads_keep_their_bytes_and_order() {
    const EACH: u32 = 20_000;
    let pool = pool();
    let (mailbox, mut inbox) = Mailbox::new(&pool);
    thread::scope(|scope| {
        for sender in 0..2u8 {
            let (mut cache, mailbox) = (Cache::new(&pool), mailbox.clone());
            scope.spawn(move || {
                for number in 0..EACH {
                    let frame = [&[sender][..], &number.to_be_bytes(), &[sender; 2000]].concat();
                    let stored = std::iter::repeat_with(|| cache.store(&frame))
                        .find_map(|stored| stored.ok_or_else(thread::yield_now).ok());
                    mailbox.post(&mut Vec::from_iter(stored));
                }
            });
        }
        let (mut cache, mut next, mut packets) = (Cache::new(&pool), [0, 0], Vec::new());
        while next != [EACH; 2] {
            inbox.collect(32, &mut packets);
            for packet in packets.drain(..) {
                let [sender] = pool.read(&packet, 2004);
                assert_eq!(u32::from_be_bytes(pool.read(&packet, 1)), next[usize::from(sender)]);
                next[usize::from(sender)] += 1;
                cache.free(packet);
            }
        }
    });
    assert_eq!((pool.free_frames(), inbox.frames()), (pool.frames(), 0));
}

#[test]
fn a_packet_of_any_length_can_be_cut_to_any_other() {
    let pool = pool();
    let mut cache = Cache::new(&pool);
    let room = pool.frame_len() - HEADROOM;
    let lengths = Vec::from_iter(
        (0..4).flat_map(|frames| [frames * room, frames * room + 1, frames * room + 99]),
    );
    for (&len, &cut) in lengths.iter().flat_map(|len| lengths.iter().map(move |cut| (len, cut))) {
        let mut packet = cache.store(&pattern(len)).unwrap();
        cache.truncate(&mut packet, cut);
        assert_eq!(
            (bytes(&pool, &packet), packet.frames()),
            (pattern(len.min(cut)), pool.frames_for(len.min(cut)))
        );
        cache.free(packet);
        assert_eq!(cache.available(), pool.frames());
    }
}

#[test]
fn an_abridged_packet_keeps_its_length_and_both_its_ends_in_one_frame() {
    let pool = Pool::abridged(2).unwrap();
    let mut cache = Cache::new(&pool);
    let mut packet = cache.store_abridged(&pattern(100), 4170).unwrap();
    assert_eq!((packet.wire_len(), packet.frames()), (4170, 1));
    pool.strip(&mut packet, 14);
    pool.prepend(&mut packet, &[7; 80]);
    assert_eq!((packet.wire_len(), &pool.head(&packet)[80..]), (4236, &pattern(100)[14..]));
    assert_eq!(pool.read::<4>(&packet, 4232), pattern(100)[96..]);
    let second = cache.store_abridged(&pattern(60), 60).unwrap();
    assert!(cache.store_abridged(&pattern(60), 60).is_none());
    [packet, second].into_iter().for_each(|packet| cache.free(packet));
    assert_eq!(cache.available(), 2);
}

#[test]
fn descriptors_name_only_the_packets_own_frames_after_its_first_is_fully_stripped() {
    let pool = pool();
    let mut cache = Cache::new(&pool);
    let room = pool.frame_len() - HEADROOM;
    for len in [room, room + 1, 3 * room] {
        let mut packet = cache.store(&pattern(len)).unwrap();
        let own =
            Vec::from_iter(pool.each_span(&packet).map(|it| pool.locate(it.address() as u64).0));
        pool.strip(&mut packet, room);
        assert_eq!(bytes(&pool, &packet), pattern(len)[room..]);
        let mut named = Vec::new();
        pool.split(packet, |span, _| named.push(pool.locate(span.address() as u64).0));
        assert_eq!(named, own);
    }
}

#[test]
fn frames_given_to_a_callback_that_panics_are_not_handed_out_again() {
    let pool = pool();
    let (mut cache, mut seen) = (Cache::new(&pool), Vec::<u32>::new());
    let take = |frames: &[u32]| {
        seen.extend(frames);
        panic!("on purpose");
    };
    assert!(catch_unwind(AssertUnwindSafe(|| cache.take_many(4, take))).is_err());
    assert_eq!(cache.take_many(4, |next| assert!(next.iter().all(|it| !seen.contains(it)))), 4);
}
