// The engine's like-for-like peer: DPDK's `rte_sched`, with a pipe for each destination, which
// `rte_hash` finds. Packets come in from the same producer as the engine's, have their MACs
// swapped, wait in their pipe, and are freed. It prints millions of packets a second, and fails if
// it drops a packet or does not hold the depth.
//
// usage: sched_peer EAL-OPTIONS -- DEPTH BURST IS_COLD ON_HUGE_PAGES MILLISECONDS DESTINATIONS
// FLOWS

#include "peer.h"

#include <rte_ether.h>
#include <rte_hash.h>
#include <rte_hash_crc.h>
#include <rte_ip.h>
#include <rte_malloc.h>
#include <rte_sched.h>
#include <rte_udp.h>

enum { FRAME_LEN = 4170, WIRE_LEN = FRAME_LEN + RTE_SCHED_FRAME_OVERHEAD_DEFAULT };
enum { ROCE_PORT = 4791, WRITE_MIDDLE = 7, TTL = 64 };
enum { MAX_QUEUE = 32768, PERIOD_MS = 10, HEAP_LEN = 1 << 30 };
// Packets use the first traffic class, which is faster than the weighted queues of the last.
enum { CLASS = 0 };
// A pipe sends until its token bucket is empty. Long turns are cheaper, and they keep many queues
// short. With no limit, one of a few queues would overflow while another had its turn.
enum { PACKETS_A_TURN = 512 };
// The scheduler hides cache misses by working on eight groups of four pipes at once.
enum { GROUPS = 8, PIPES_A_GROUP = 4 };
// In bytes a second. The shapers do their work, and yet never hold a packet back.
static const uint64_t RATE = 400000000000;
static const uint32_t FIRST_DESTINATION = RTE_IPV4(198, 19, 0, 0);

struct head {
    struct rte_ether_hdr ethernet;
    struct rte_ipv4_hdr ip;
    struct rte_udp_hdr udp;
    uint8_t opcode, flags;
    rte_be16_t partition;
    rte_be32_t queue_pair, psn;
} __rte_packed __rte_aligned(2);

static const struct rte_ether_addr NODE = {{2, 0, 0, 0, 3, 1}};
static const struct rte_ether_addr SWITCH = {{2, 0, 0, 0, 3, 254}};

static unsigned destinations, flows, held;
static struct rte_sched_port *port;
// It maps a destination's address to the number of its queue in `port`.
static struct rte_hash *queues;

// Picks flows as `fabric.rs` does.
static const void *next_head(void) {
    static uint64_t random = 1;
    static union {
        struct head head;
        char bytes[HEAD_LEN];
    } frame;
    random = random * 6364136223846793005U + 1;
    uint32_t flow = ((random >> 32) * flows) >> 32;
    uint16_t ip_len = FRAME_LEN - sizeof(struct rte_ether_hdr);
    frame.head = (struct head){
        .ethernet = {NODE, SWITCH, RTE_BE16(RTE_ETHER_TYPE_IPV4)},
        .ip = {.version_ihl = RTE_IPV4_VHL_DEF,
               .total_length = rte_cpu_to_be_16(ip_len),
               .time_to_live = TTL,
               .next_proto_id = IPPROTO_UDP,
               .src_addr = RTE_BE32(RTE_IPV4(198, 18, 1, 2)),
               .dst_addr = rte_cpu_to_be_32(FIRST_DESTINATION + flow % destinations)},
        .udp = {.dst_port = RTE_BE16(ROCE_PORT),
                .dgram_len = rte_cpu_to_be_16(ip_len - sizeof(struct rte_ipv4_hdr))},
        .opcode = WRITE_MIDDLE,
        .queue_pair = rte_cpu_to_be_32(flow),
    };
    return frame.bytes;
}

// Returns the socket number of a heap whose pages are of the same kind as the pool's.
static int make_heap(const struct bench *b) {
    check(rte_malloc_heap_create("heap") == 0 &&
              rte_malloc_heap_memory_add("heap", map(b, HEAP_LEN), HEAP_LEN, NULL, 0, HUGE_PAGE) ==
                  0,
          "make a heap");
    return rte_malloc_heap_get_socket("heap");
}

// A few destinations get a group each, so that the scheduler has eight groups to work on.
static unsigned pipe_of(unsigned destination) {
    return destinations < GROUPS * PIPES_A_GROUP ? destination * PIPES_A_GROUP : destination;
}

static void make_port(const struct bench *b, int socket) {
    unsigned pipes = rte_align32pow2(pipe_of(destinations));
    struct rte_sched_pipe_params pipe = {.tb_rate = RATE,
                                         .tb_size = (uint64_t)PACKETS_A_TURN * WIRE_LEN,
                                         .tc_period = PERIOD_MS,
                                         .tc_ov_weight = 1,
                                         .wrr_weights = {1, 1, 1, 1}};
    struct rte_sched_subport_profile_params profile = {
        .tb_rate = RATE, .tb_size = RATE / MS_PER_S, .tc_period = PERIOD_MS};
    for (unsigned i = 0; i < RTE_SCHED_TRAFFIC_CLASSES_PER_PIPE; i++)
        profile.tc_rate[i] = RATE;
    struct rte_sched_subport_params subport = {.n_pipes_per_subport_enabled = pipes,
                                               .pipe_profiles = &pipe,
                                               .n_pipe_profiles = 1,
                                               .n_max_pipe_profiles = 1};
    pipe.tc_rate[CLASS] = pipe.tc_rate[RTE_SCHED_TRAFFIC_CLASS_BE] = RATE;
    // The library insists on the last class.
    subport.qsize[RTE_SCHED_TRAFFIC_CLASS_BE] = 2;
    // Smaller queues overflow, and larger ones miss the cache more often.
    subport.qsize[CLASS] =
        RTE_MIN(rte_align32pow2(4 * b->depth / destinations), (unsigned)MAX_QUEUE);
    struct rte_sched_port_params params = {.name = "port",
                                           .socket = socket,
                                           .rate = RATE,
                                           .mtu = FRAME_LEN,
                                           .frame_overhead = RTE_SCHED_FRAME_OVERHEAD_DEFAULT,
                                           .n_subports_per_port = 1,
                                           .subport_profiles = &profile,
                                           .n_subport_profiles = 1,
                                           .n_max_subport_profiles = 1,
                                           .n_pipes_per_subport = pipes};
    port = rte_sched_port_config(&params);
    check(port && rte_sched_subport_config(port, 0, &subport, 0) == 0, "make a scheduler");
}

// The library's own comparison would call `memcmp` for a key of this length.
static int compare_addresses(const void *one, const void *other, size_t len __rte_unused) {
    return memcmp(one, other, sizeof(rte_be32_t)) != 0;
}

static void make_pipes(int socket) {
    queues = rte_hash_create(&(struct rte_hash_parameters){.name = "queues",
                                                           .entries = 2 * destinations + LINE,
                                                           .key_len = sizeof(rte_be32_t),
                                                           .hash_func = rte_hash_crc,
                                                           .socket_id = socket});
    check(queues != NULL, "make a hash table");
    rte_hash_set_cmp_func(queues, compare_addresses);
    for (unsigned i = 0; i < destinations; i++) {
        check(rte_sched_pipe_config(port, 0, pipe_of(i), 0) == 0, "make a pipe");
        // The queue's number is worked out once here, and not for each packet.
        static struct rte_mbuf sample;
        rte_sched_port_pkt_write(port, &sample, 0, pipe_of(i), CLASS, 0, RTE_COLOR_GREEN);
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        void *queue = (void *)(uintptr_t)rte_mbuf_sched_queue_get(&sample);
        rte_be32_t address = rte_cpu_to_be_32(FIRST_DESTINATION + i);
        check(rte_hash_add_key_data(queues, &address, queue) == 0, "add a destination");
    }
}

static struct head *head_of(const struct rte_mbuf *packet) {
    return rte_pktmbuf_mtod(packet, struct head *);
}

// Classifies `count` packets of the round, from number `first`, and prefetches as many more.
static void classify(struct bench *b, unsigned first, unsigned count) {
    struct rte_mbuf **packets = &b->receiving[first];
    const void *keys[RTE_HASH_LOOKUP_BULK_MAX];
    hash_sig_t hashes[RTE_HASH_LOOKUP_BULK_MAX];
    void *found[RTE_HASH_LOOKUP_BULK_MAX];
    for (unsigned i = 0; i < count; i++) {
        if (first + i + count < ROUND)
            rte_prefetch0(head_of(packets[i + count]));
        struct head *head = head_of(packets[i]);
        keys[i] = &head->ip.dst_addr;
        hashes[i] = rte_hash_crc_4byte(head->ip.dst_addr, 0);
        struct rte_ether_addr sender = head->ethernet.src_addr;
        head->ethernet.src_addr = head->ethernet.dst_addr;
        head->ethernet.dst_addr = sender;
    }
    uint64_t hits = 0;
    int hit_count = rte_hash_lookup_with_hash_bulk_data(queues, keys, hashes, count, &hits, found);
    check(hit_count == (int)count, "find a destination");
    for (unsigned i = 0; i < count; i++)
        rte_mbuf_sched_set(packets[i], (uintptr_t)found[i], CLASS, RTE_COLOR_GREEN);
}

static void pass_round(struct bench *b) {
    unsigned step = RTE_MIN(b->burst, (unsigned)RTE_HASH_LOOKUP_BULK_MAX);
    for (unsigned i = 0; i < step; i++)
        rte_prefetch0(head_of(b->receiving[i]));
    for (unsigned first = 0; first < ROUND; first += b->burst) {
        void **burst = (void **)&b->receiving[first];
        for (unsigned i = 0; i < b->burst; i += step)
            classify(b, first + i, step);
        check(rte_sched_port_enqueue(port, &b->receiving[first], b->burst) == (int)b->burst,
              "enqueue: a queue overflowed and dropped a packet, so try a shorter run");
        for (held += b->burst; held > b->depth;) {
            struct rte_mbuf *leaving[ROUND];
            int count = rte_sched_port_dequeue(port, leaving, held - b->depth);
            check(count > 0, "hold the depth: the scheduler lets no packet leave");
            // Drivers free and take buffers in this way, which touches none of them.
            rte_mempool_put_bulk(b->pool, (void **)leaving, count);
            held -= count;
        }
        check(rte_mempool_get_bulk(b->pool, burst, b->burst) == 0, "take buffers");
    }
}

// Empties the scheduler, to count what it really held.
static void check_held(const struct bench *b) {
    unsigned count = 0;
    for (struct rte_mbuf *packet; rte_sched_port_dequeue(port, &packet, 1) == 1; count++) {
        struct rte_ether_addr to = head_of(packet)->ethernet.dst_addr;
        check(rte_is_same_ether_addr(&to, &SWITCH), "see the swapped MACs");
    }
    check(count == b->depth, "hold the depth");
}

int main(int argc, char **argv) {
    struct bench b = {.frame_len = FRAME_LEN};
    unsigned own[2];
    start(&b, argc, argv, own, RTE_DIM(own));
    destinations = own[0], flows = own[1];
    check(destinations > 0 && flows >= destinations, "give each destination a flow");
    int socket = make_heap(&b);
    make_port(&b, socket);
    make_pipes(socket);

    double rate = measure(&b);
    check_held(&b);
    printf("%f\n", rate);
    return 0;
}
