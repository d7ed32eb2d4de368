// The calls into DPDK. Its burst functions are inline and its structures change between releases,
// so Rust sees only the few plain types below. `shim.rs` declares the same types and functions.
//
// A function that returns `int` returns a negative errno on failure.

#include <rte_config.h>

#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_flow.h>
#include <rte_mbuf.h>
#include <rte_mempool.h>
#include <rte_memzone.h>

enum { MAX_BURST = 256, RESERVED = 192, HEADROOM = 128 };

// Each frame of the pool is one object of the mempool: its header, an mbuf, and the mbuf's buffer.
_Static_assert(sizeof(struct rte_mbuf) <= 128 && sizeof(struct rte_mempool_objhdr) <= 64 &&
                   RTE_PKTMBUF_HEADROOM == HEADROOM,
               "this build of DPDK does not fit the frame's layout in mempool.rs");

struct spill_device {
    const char *driver;
    uint32_t if_index;
    uint16_t max_queues;
    uint16_t max_mtu;
    uint8_t mac[6];
    bool has_rss;
};

struct spill_setup {
    struct rte_mempool *mempool;
    uint16_t queues, rx_ring, tx_ring, mtu;
    bool is_isolated;
};

struct spill_packet {
    struct rte_mbuf *mbuf;
    uint16_t offset; // From the start of the mbuf's buffer.
    uint16_t len;
};

struct spill_drops {
    uint64_t missed, rx_errors, tx_errors;
};

struct spill_rule {
    uint8_t mac[6], destination[16];
    bool has_mac, has_destination, is_ipv4;
    uint8_t protocol;
    uint16_t udp_port;
};

int spill_init(int argc, char **argv) {
    rte_openlog_stream(stderr);
    return rte_eal_init(argc, argv) < 0 ? -rte_errno : 0;
}

void *spill_reserve(size_t len, int numa_node) {
    const struct rte_memzone *zone =
        rte_memzone_reserve_aligned("pool", len, numa_node, 0, 1 << 16);
    return zone ? zone->addr : NULL;
}

static int keep_nothing(struct rte_mempool *mempool __rte_unused) { return 0; }

static unsigned count_nothing(const struct rte_mempool *mempool __rte_unused) { return 0; }

// Unlike DPDK's own, this puts an object in every frame, and frees none into the mempool.
// NOLINTNEXTLINE(bugprone-easily-swappable-parameters): DPDK fixes them.
static int lay_out(struct rte_mempool *mempool, unsigned count, void *start, rte_iova_t iova,
                   size_t len, rte_mempool_populate_obj_cb_t *add, void *argument) {
    for (size_t at = mempool->header_size; at < len; at += len / count) {
        add(mempool, argument, (char *)start + at, iova + at);
    }
    return (int)count;
}

// Makes a mempool over the pool's frames. It stores nothing itself: `take` and `give` do that.
struct rte_mempool *spill_mempool(void *start, unsigned frames, unsigned frame_len,
                                  rte_mempool_dequeue_t take, rte_mempool_enqueue_t give) {
    const struct rte_mempool_ops ops = {.name = "spillway",
                                        .alloc = keep_nothing,
                                        .enqueue = give,
                                        .dequeue = take,
                                        .get_count = count_nothing,
                                        .populate = lay_out};
    struct rte_pktmbuf_pool_private sizes = {.mbuf_data_room_size = frame_len - RESERVED};
    struct rte_mempool *mempool =
        rte_mempool_create_empty("frames", frames, frame_len - RESERVED + sizeof(struct rte_mbuf),
                                 0, sizeof(sizes), SOCKET_ID_ANY, RTE_MEMPOOL_F_NO_SPREAD);
    if (!mempool || mempool->header_size + sizeof(struct rte_mbuf) != RESERVED ||
        rte_mempool_register_ops(&ops) < 0 || rte_mempool_set_ops_byname(mempool, ops.name, NULL)) {
        return NULL;
    }
    rte_pktmbuf_pool_init(mempool, &sizes);
    // The devices see the process's own addresses, because of --iova-mode=va.
    const size_t len = (size_t)frames * frame_len;
    if (rte_mempool_populate_iova(mempool, start, (uintptr_t)start, len, NULL, NULL) < 0) {
        return NULL;
    }
    rte_mempool_obj_iter(mempool, rte_pktmbuf_init, NULL);
    return mempool;
}

int spill_probe(const char *arguments) { return rte_dev_probe(arguments); }

// The first port from `port` on that belongs to the device called `name`.
int spill_next_port(const char *name, uint16_t port) {
    for (port = rte_eth_find_next(port); port < RTE_MAX_ETHPORTS;
         port = rte_eth_find_next(port + 1)) {
        struct rte_eth_dev_info info;
        if (rte_eth_dev_info_get(port, &info) == 0 &&
            strcmp(rte_dev_name(info.device), name) == 0) {
            return port;
        }
    }
    return -ENODEV;
}

int spill_describe(uint16_t port, struct spill_device *device) {
    struct rte_eth_dev_info info;
    const int error = rte_eth_dev_info_get(port, &info);
    if (error) {
        return error;
    }
    // A driver that states no largest MTU states a longest frame, with its header and its FCS.
    const uint32_t by_frame = info.max_rx_pktlen - RTE_ETHER_HDR_LEN - RTE_ETHER_CRC_LEN;
    *device = (struct spill_device){.driver = info.driver_name,
                                    .if_index = info.if_index,
                                    .max_queues = RTE_MIN(info.max_rx_queues, info.max_tx_queues),
                                    .max_mtu = RTE_MIN((uint32_t)info.max_mtu, by_frame),
                                    .has_rss = info.flow_type_rss_offloads != 0};
    return rte_eth_macaddr_get(port, (struct rte_ether_addr *)device->mac);
}

int spill_configure(uint16_t port, struct spill_setup *setup) {
    struct rte_eth_dev_info info;
    struct rte_flow_error reason;
    int error = rte_eth_dev_info_get(port, &info);
    // A driver needs this before it is configured, or it takes all of the kernel's traffic.
    if (!error && setup->is_isolated) {
        error = rte_flow_isolate(port, 1, &reason);
    }
    const uint64_t hashed = setup->queues > 1 ? RTE_ETH_RSS_IP | RTE_ETH_RSS_UDP : 0;
    const uint64_t rss = hashed & info.flow_type_rss_offloads;
    const struct rte_eth_conf conf = {
        .rxmode = {.mtu = setup->mtu, .mq_mode = rss ? RTE_ETH_MQ_RX_RSS : RTE_ETH_MQ_RX_NONE},
        .rx_adv_conf.rss_conf.rss_hf = rss,
        .txmode.offloads = info.tx_offload_capa & RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE};
    error = error ? error : rte_eth_dev_configure(port, setup->queues, setup->queues, &conf);
    error =
        error ? error : rte_eth_dev_adjust_nb_rx_tx_desc(port, &setup->rx_ring, &setup->tx_ring);
    for (uint16_t queue = 0; !error && queue < setup->queues; queue++) {
        error = rte_eth_rx_queue_setup(port, queue, setup->rx_ring, SOCKET_ID_ANY, NULL,
                                       setup->mempool);
        error = error ? error
                      : rte_eth_tx_queue_setup(port, queue, setup->tx_ring, SOCKET_ID_ANY, NULL);
    }
    return error;
}

int spill_start(uint16_t port) {
    const int error = rte_eth_dev_start(port);
    rte_eth_stats_reset(port);
    return error;
}

// Lets in frames for `mac`, multicast, which ND needs, and if `is_promiscuous` all others. A
// virtual device may support none of these calls, because it filters nothing.
int spill_admit(uint16_t port, struct rte_ether_addr *mac, bool is_promiscuous) {
    struct rte_ether_addr own;
    int error = rte_eth_macaddr_get(port, &own);
    if (!error && !rte_is_same_ether_addr(&own, mac)) {
        error = rte_eth_dev_default_mac_addr_set(port, mac);
    }
    rte_eth_allmulticast_enable(port);
    if (is_promiscuous && (!error || error == -ENOTSUP)) {
        error = rte_eth_promiscuous_enable(port);
    }
    return error == -ENOTSUP ? 0 : error;
}

void spill_close(uint16_t port) {
    rte_eth_dev_stop(port);
    rte_eth_dev_close(port);
}

// The link's speed in Mbit/s. It is 0 without a link, and UINT32_MAX if the speed is not known.
uint32_t spill_link(uint16_t port) {
    struct rte_eth_link link;
    if (rte_eth_link_get_nowait(port, &link) || link.link_status == RTE_ETH_LINK_DOWN) {
        return 0;
    }
    return link.link_speed == RTE_ETH_SPEED_NUM_NONE ? RTE_ETH_SPEED_NUM_UNKNOWN : link.link_speed;
}

void spill_count(uint16_t port, struct spill_drops *drops) {
    struct rte_eth_stats stats;
    if (rte_eth_stats_get(port, &stats) == 0) {
        *drops = (struct spill_drops){stats.imissed, stats.ierrors, stats.oerrors};
    }
}

// Receives up to `limit` packets, each in one mbuf. Those too long for that are only counted.
uint16_t spill_receive(uint16_t port, uint16_t queue, struct spill_packet *packets, uint16_t limit,
                       uint64_t *too_long) {
    struct rte_mbuf *mbufs[MAX_BURST];
    const uint16_t arrived = rte_eth_rx_burst(port, queue, mbufs, RTE_MIN(limit, MAX_BURST));
    uint16_t count = 0;
    for (uint16_t i = 0; i < arrived; i++) {
        struct rte_mbuf *mbuf = mbufs[i];
        // Some NICs split a frame at a power of two, although the buffer has room for it.
        if (unlikely(mbuf->data_off + mbuf->pkt_len > mbuf->buf_len ||
                     rte_pktmbuf_linearize(mbuf))) {
            rte_pktmbuf_free(mbuf);
            ++*too_long;
            continue;
        }
        rte_prefetch0(rte_pktmbuf_mtod(mbuf, void *));
        packets[count++] = (struct spill_packet){mbuf, mbuf->data_off, mbuf->data_len};
    }
    return count;
}

// Returns how many of the packets the queue took.
uint16_t spill_send(uint16_t port, uint16_t queue, const struct spill_packet *packets,
                    uint16_t count) {
    struct rte_mbuf *mbufs[MAX_BURST];
    count = RTE_MIN(count, MAX_BURST);
    for (uint16_t i = 0; i < count; i++) {
        // The other fields are as for any free mbuf: one segment, and one reference.
        struct rte_mbuf *mbuf = mbufs[i] = packets[i].mbuf;
        mbuf->data_off = packets[i].offset;
        mbuf->pkt_len = mbuf->data_len = packets[i].len;
        mbuf->ol_flags = 0;
    }
    return rte_eth_tx_burst(port, queue, mbufs, count);
}

// Spreads the frames that match `rule` over the first `queues`. A pattern with no VLAN item matches
// tagged frames too. On failure it returns NULL, and points `reason` at the driver's words.
struct rte_flow *spill_add_rule(uint16_t port, const struct spill_rule *rule, uint16_t queues,
                                const char **reason) {
    const bool is_udp = rule->protocol == IPPROTO_UDP;
    struct rte_flow_item_eth ethernet = {0};
    struct rte_flow_item_eth ethernet_mask = {0};
    if (rule->has_mac) {
        memcpy(&ethernet.hdr.dst_addr, rule->mac, sizeof(rule->mac));
        memset(&ethernet_mask.hdr.dst_addr, UINT8_MAX, sizeof(rule->mac));
    }
    struct rte_flow_item_ipv4 v4 = {.hdr.next_proto_id = rule->protocol};
    struct rte_flow_item_ipv4 v4_mask = {.hdr.next_proto_id = UINT8_MAX};
    struct rte_flow_item_ipv6 v6 = {.hdr.proto = rule->protocol};
    struct rte_flow_item_ipv6 v6_mask = {.hdr.proto = UINT8_MAX};
    if (rule->has_destination) {
        memcpy(&v4.hdr.dst_addr, &rule->destination[12], sizeof(v4.hdr.dst_addr));
        memcpy(&v6.hdr.dst_addr, rule->destination, sizeof(v6.hdr.dst_addr));
        v4_mask.hdr.dst_addr = UINT32_MAX;
        memset(&v6_mask.hdr.dst_addr, UINT8_MAX, sizeof(v6_mask.hdr.dst_addr));
    }
    const struct rte_flow_item_udp udp = {.hdr.dst_port = rte_cpu_to_be_16(rule->udp_port)};
    const struct rte_flow_item_udp udp_mask = {.hdr.dst_port = UINT16_MAX};
    const struct rte_flow_item pattern[] = {
        {RTE_FLOW_ITEM_TYPE_ETH, &ethernet, NULL, &ethernet_mask},
        rule->is_ipv4 ? (struct rte_flow_item){RTE_FLOW_ITEM_TYPE_IPV4, &v4, NULL, &v4_mask}
                      : (struct rte_flow_item){RTE_FLOW_ITEM_TYPE_IPV6, &v6, NULL, &v6_mask},
        {is_udp ? RTE_FLOW_ITEM_TYPE_UDP : RTE_FLOW_ITEM_TYPE_END, &udp, NULL, &udp_mask},
        {.type = RTE_FLOW_ITEM_TYPE_END}};

    uint16_t numbers[RTE_MAX_QUEUES_PER_PORT];
    for (uint16_t queue = 0; queue < queues; queue++) {
        numbers[queue] = queue;
    }
    const struct rte_flow_action_rss rss = {.types =
                                                RTE_ETH_RSS_IP | (is_udp ? RTE_ETH_RSS_UDP : 0),
                                            .queue_num = queues,
                                            .queue = numbers};
    const struct rte_flow_action actions[] = {{RTE_FLOW_ACTION_TYPE_RSS, &rss},
                                              {.type = RTE_FLOW_ACTION_TYPE_END}};
    const struct rte_flow_attr attributes = {.ingress = 1};
    struct rte_flow_error error = {0};
    struct rte_flow *flow = rte_flow_create(port, &attributes, pattern, actions, &error);
    *reason = error.message ? error.message : rte_strerror(rte_errno);
    return flow;
}

void spill_remove_rule(uint16_t port, struct rte_flow *flow) {
    struct rte_flow_error error;
    rte_flow_destroy(port, flow, &error);
}
