// The engine's peer: DPDK's mempool and ring, and nothing else. Packets come in from the same
// producer as the engine's, have their header touched, wait in a ring, have it touched again, and
// are freed. It prints millions of packets a second.
//
// usage: peer EAL-OPTIONS -- DEPTH BURST IS_COLD ON_HUGE_PAGES MILLISECONDS

#include <rte_cycles.h>
#include <rte_eal.h>
#include <rte_mbuf.h>
#include <rte_ring.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

// These are as in `engine/mod.rs`.
enum { ROUND = 256, HEAD_LEN = 128, FRAME_LEN = 4198, ICRC_LEN = 4 };
enum { CACHE = 512, LINE = 64, TTL_AT = 50, DECIMAL = 10, ARGUMENTS = 6 };
enum { HUGE_PAGE = 2 << 20 };

struct bench {
    unsigned depth, burst;
    bool is_cold, on_huge_pages;
    struct rte_mempool *pool;
    struct rte_ring *ring;
    // The buffers that the producer fills next.
    struct rte_mbuf *receiving[ROUND];
    unsigned long checksum;
};

static void check(bool is_well, const char *doing) {
    if (!is_well)
        rte_exit(EXIT_FAILURE, "cannot %s\n", doing);
}

// The same kind of pages as the engine's pool, which EAL's own memory would not be.
static void *map(const struct bench *b, size_t len) {
    void *memory = aligned_alloc(HUGE_PAGE, RTE_ALIGN_CEIL(len, (size_t)HUGE_PAGE));
    check(memory != NULL, "allocate");
    madvise(memory, len, b->on_huge_pages ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    return memory;
}

static void set_up(struct bench *b) {
    unsigned count = b->depth + 2 * ROUND + 2 * CACHE;
    unsigned size = sizeof(struct rte_mbuf) + RTE_PKTMBUF_HEADROOM + FRAME_LEN;
    b->pool = rte_mempool_create_empty(
        "pool", count, size, CACHE, sizeof(struct rte_pktmbuf_pool_private), SOCKET_ID_ANY,
        RTE_MEMPOOL_F_NO_IOVA_CONTIG | RTE_MEMPOOL_F_SP_PUT | RTE_MEMPOOL_F_SC_GET);
    check(b->pool && rte_mempool_set_ops_byname(b->pool, "ring_sp_sc", NULL) == 0, "make a pool");
    rte_pktmbuf_pool_init(b->pool, NULL);
    size_t len =
        (size_t)(count + 1) * (b->pool->header_size + b->pool->elt_size + b->pool->trailer_size);
    int made = rte_mempool_populate_iova(b->pool, map(b, len), RTE_BAD_IOVA, len, NULL, NULL);
    check(made == (int)count, "fill the pool");
    rte_mempool_obj_iter(b->pool, rte_pktmbuf_init, NULL);

    unsigned slots = rte_align32pow2(b->depth + ROUND + 1);
    b->ring = map(b, (size_t)rte_ring_get_memsize(slots));
    check(rte_ring_init(b->ring, "ring", slots, RING_F_SP_ENQ | RING_F_SC_DEQ) == 0, "make a ring");
    check(rte_pktmbuf_alloc_bulk(b->pool, b->receiving, ROUND) == 0, "take buffers");
}

static void write_bytes(const struct bench *b, char *bytes, unsigned len) {
    for (unsigned i = 0; i < len; i++)
        bytes[i] = (char)i;
#ifdef __x86_64__
    for (unsigned i = 0; b->is_cold && i < len; i += LINE)
        _mm_clflush(bytes + i);
#endif
}

// Not timed.
static void produce(struct bench *b) {
    for (unsigned i = 0; i < ROUND; i++) {
        char *frame = rte_pktmbuf_mtod(b->receiving[i], char *);
        write_bytes(b, frame, HEAD_LEN);
        write_bytes(b, frame + FRAME_LEN - ICRC_LEN, ICRC_LEN);
    }
    rte_mb();
}

static void pass_burst(struct bench *b, struct rte_mbuf **burst) {
    struct rte_mbuf *leaving[ROUND];
    for (unsigned i = 0; i < b->burst; i++)
        rte_pktmbuf_mtod(burst[i], char *)[TTL_AT]--;
    check(rte_ring_sp_enqueue_bulk(b->ring, (void **)burst, b->burst, NULL) > 0, "enqueue");
    if (rte_ring_count(b->ring) >= b->depth + b->burst) {
        unsigned count = rte_ring_sc_dequeue_burst(b->ring, (void **)leaving, b->burst, NULL);
        for (unsigned i = 0; i < count; i++)
            b->checksum += rte_pktmbuf_mtod(leaving[i], unsigned char *)[TTL_AT];
        rte_pktmbuf_free_bulk(leaving, count);
    }
    check(rte_pktmbuf_alloc_bulk(b->pool, burst, b->burst) == 0, "take buffers");
}

// Returns the cycles that the round took, not counting `produce`.
static uint64_t round_trip(struct bench *b) {
    produce(b);
    uint64_t start = rte_rdtsc_precise();
    for (unsigned i = 0; i < ROUND; i += b->burst)
        pass_burst(b, &b->receiving[i]);
    return rte_rdtsc_precise() - start;
}

int main(int argc, char **argv) {
    int taken = rte_eal_init(argc, argv);
    check(taken >= 0 && argc - taken == ARGUMENTS, "read the arguments");
    unsigned numbers[ARGUMENTS - 1];
    for (int i = 1; i < ARGUMENTS; i++)
        numbers[i - 1] = strtoul(argv[taken + i], NULL, DECIMAL);
    static struct bench b;
    b.depth = numbers[0], b.burst = numbers[1], b.is_cold = numbers[2],
    b.on_huge_pages = numbers[3];
    set_up(&b);

    // Fill the ring, and turn it over twice.
    for (unsigned i = 0; i < 3 * (b.depth / ROUND + 1); i++)
        round_trip(&b);
    uint64_t end = rte_rdtsc() + numbers[4] * rte_get_tsc_hz() / MS_PER_S;
    double cycles = 0;
    double packets = 0;
    for (; rte_rdtsc() < end; packets += ROUND)
        cycles += (double)round_trip(&b);
    check(b.checksum > 0, "see the headers");
    printf("%f\n", packets / cycles * (double)rte_get_tsc_hz() / MS_PER_S / MS_PER_S);
    return 0;
}
