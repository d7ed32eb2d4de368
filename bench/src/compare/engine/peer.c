// The engine's peer: DPDK's mempool and ring, and nothing else. Packets come in from the same
// producer as the engine's, have their header touched, wait in a ring, have it touched again, and
// are freed. It prints millions of packets a second.
//
// usage: peer EAL-OPTIONS -- DEPTH BURST IS_COLD ON_HUGE_PAGES MILLISECONDS

#include "peer.h"

#include <rte_ring.h>

enum { FRAME_LEN = 4198, TTL_AT = 50, TTL = 64 };

static struct rte_ring *ring;
static unsigned long checksum;

static const void *next_head(void) {
    static const char head[HEAD_LEN] = {[TTL_AT] = TTL};
    return head;
}

static void pass_burst(struct bench *b, struct rte_mbuf **burst) {
    struct rte_mbuf *leaving[ROUND];
    for (unsigned i = 0; i < b->burst; i++)
        rte_pktmbuf_mtod(burst[i], char *)[TTL_AT]--;
    check(rte_ring_sp_enqueue_bulk(ring, (void **)burst, b->burst, NULL) > 0, "enqueue");
    if (rte_ring_count(ring) >= b->depth + b->burst) {
        unsigned count = rte_ring_sc_dequeue_burst(ring, (void **)leaving, b->burst, NULL);
        for (unsigned i = 0; i < count; i++)
            checksum += rte_pktmbuf_mtod(leaving[i], unsigned char *)[TTL_AT];
        rte_pktmbuf_free_bulk(leaving, count);
    }
    check(rte_pktmbuf_alloc_bulk(b->pool, burst, b->burst) == 0, "take buffers");
}

static void pass_round(struct bench *b) {
    for (unsigned i = 0; i < ROUND; i += b->burst)
        pass_burst(b, &b->receiving[i]);
}

int main(int argc, char **argv) {
    struct bench b = {.frame_len = FRAME_LEN};
    start(&b, argc, argv, NULL, 0);
    unsigned slots = rte_align32pow2(b.depth + ROUND + 1);
    ring = map(&b, (size_t)rte_ring_get_memsize(slots));
    check(rte_ring_init(ring, "ring", slots, RING_F_SP_ENQ | RING_F_SC_DEQ) == 0, "make a ring");

    double rate = measure(&b);
    check(checksum > 0, "see the headers");
    printf("%f\n", rate);
    return 0;
}
