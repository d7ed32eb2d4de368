// The harness that the DPDK peers share: a pool of buffers, a producer that is not timed, and the
// loop that times everything else.

#pragma once

#include <rte_cycles.h>
#include <rte_eal.h>
#include <rte_mbuf.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

// The first two are as in `fabric.rs`.
enum { ROUND = 256, HEAD_LEN = 128, ICRC_LEN = 4 };
enum { CACHE = 512, LINE = 64, DECIMAL = 10, HUGE_PAGE = 2 << 20 };

struct bench {
    unsigned depth, burst, milliseconds, frame_len;
    bool is_cold, on_huge_pages;
    struct rte_mempool *pool;
    // The buffers that the producer fills next.
    struct rte_mbuf *receiving[ROUND];
};

// Each peer defines these two. The first gives the next frame's first HEAD_LEN bytes. The second,
// which is timed, passes a round of packets, and refills `receiving` with empty buffers.
static const void *next_head(void);
static void pass_round(struct bench *b);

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

static void make_pool(struct bench *b) {
    unsigned count = b->depth + 2 * ROUND + 2 * CACHE;
    unsigned size = sizeof(struct rte_mbuf) + RTE_PKTMBUF_HEADROOM + b->frame_len;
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
    check(rte_pktmbuf_alloc_bulk(b->pool, b->receiving, ROUND) == 0, "take buffers");
}

// Starts EAL and makes the pool. After EAL's options and `--`, the arguments are DEPTH BURST
// IS_COLD ON_HUGE_PAGES MILLISECONDS, and then `own_count` numbers, which go to `own`.
static void start(struct bench *b, int argc, char **argv, unsigned *own, int own_count) {
    enum { SHARED = 5 };
    int taken = rte_eal_init(argc, argv);
    check(taken >= 0 && argc - taken == 1 + SHARED + own_count, "read the arguments");
    unsigned shared[SHARED];
    for (int i = 0; i < SHARED; i++)
        shared[i] = strtoul(argv[taken + 1 + i], NULL, DECIMAL);
    for (int i = 0; i < own_count; i++)
        own[i] = strtoul(argv[taken + 1 + SHARED + i], NULL, DECIMAL);
    b->depth = shared[0], b->burst = shared[1], b->is_cold = shared[2];
    b->on_huge_pages = shared[3], b->milliseconds = shared[4];
    check(b->burst > 0 && ROUND % b->burst == 0, "use that burst: give a power of two up to 256");
    make_pool(b);
}

static void write_bytes(const struct bench *b, char *to, const void *from, unsigned len) {
    memcpy(to, from, len);
#ifdef __x86_64__
    for (unsigned i = 0; b->is_cold && i < len; i += LINE)
        _mm_clflush(to + i);
#endif
}

static void produce(struct bench *b) {
    for (unsigned i = 0; i < ROUND; i++) {
        char *frame = rte_pktmbuf_mtod(b->receiving[i], char *);
        b->receiving[i]->pkt_len = b->receiving[i]->data_len = b->frame_len;
        write_bytes(b, frame, next_head(), HEAD_LEN);
        write_bytes(b, frame + b->frame_len - ICRC_LEN, &i, ICRC_LEN);
    }
    rte_mb();
}

// Returns the cycles that the round took, not counting `produce`.
static uint64_t round_trip(struct bench *b) {
    produce(b);
    uint64_t began = rte_rdtsc_precise();
    pass_round(b);
    return rte_rdtsc_precise() - began;
}

// Returns millions of packets a second.
static double measure(struct bench *b) {
    // Fill the queues, and turn them over twice.
    for (unsigned i = 0; i < 3 * (b->depth / ROUND + 1); i++)
        round_trip(b);
    uint64_t end = rte_rdtsc() + b->milliseconds * rte_get_tsc_hz() / MS_PER_S;
    double cycles = 0;
    double packets = 0;
    for (; rte_rdtsc() < end; packets += ROUND)
        cycles += (double)round_trip(b);
    return packets / cycles * (double)rte_get_tsc_hz() / MS_PER_S / MS_PER_S;
}
