// The XDP program: sends deflected traffic and feedback to the node's AF_XDP sockets, and leaves
// everything else to the server's stack. `Host::verdict` is the same rule in Rust.
//
// select.o is built from this file by .ci/xdp-object, and is checked in so that users need no
// clang.

#include <linux/bpf.h>
#include <stdbool.h>

#define SECTION(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))

enum ether_type { IPV4 = 0x0800, ARP = 0x0806, IPV6 = 0x86dd, PAUSE = 0x8808 };
enum tag_type { VLAN = 0x8100, QINQ = 0x88a8, OLD_QINQ = 0x9100 };
enum protocol { HOP_BY_HOP = 0, IN_4 = 4, UDP = 17, IN_6 = 41, FRAGMENT = 44, GRE = 47, OPTS = 60 };
enum icmp { ICMP = 1, ICMP_REPLY = 0, ICMPV6 = 58, ICMPV6_REPLY = 129 };
enum udp_port { VXLAN_PORT = 4789, ROCE_PORT = 4791, CREDIT_PORT = 14791 };
enum gre_flag { HAS_CHECKSUM = 0x80, HAS_KEY = 0x20, HAS_SEQUENCE = 0x10 };
enum gre_type { ERSPAN_3 = 0x22eb, ETHERNET = 0x6558, ERSPAN_1_OR_2 = 0x88be };
enum class { CLASS_GRE = 1, CLASS_GRETAP = 2, CLASS_ERSPAN = 4, CLASS_VXLAN = 8, CLASS_IPIP = 16 };

// `MacOwner` in host/mod.rs has the first three values.
enum mac_owner { SERVER, STEERED, CONTAINER, NOBODY };
// `Counter` in program.rs has the same order, and says what each means.
enum counter { REFUSED, NO_SOCKET, OTHER_PROTOCOL, COUNTERS };
// The longest header that is read at once, which is IPv6's.
enum { LONGEST_READ = 40 };
// A first buffer of this many bytes has all the headers that the program reads.
enum { ROOM_FOR_HEADERS = 512 };

// IPv4 is mapped into IPv6.
struct address {
    __u8 bytes[16];
};

struct mac {
    __u8 bytes[6];
};

// The packets that one of the server's tunnel devices takes.
struct claim {
    struct address remote;
    __u32 class;
    __u32 id;
    __u32 any_id;
};

// A key of a trie. The EtherType comes first, so that no prefix spans both families.
struct network {
    __u32 bits;
    __u8 type[2];
    struct address address;
    __u8 unused[2];
};

struct map {
    __u32 type, key_size, value_size, max_entries, flags;
};

// The AF_XDP socket of each RX queue. The loader sets the size.
struct map sockets SECTION("maps") = {BPF_MAP_TYPE_XSKMAP, 4, 4, 1, 0};
// The server's addresses, each with the classes of the tunnel devices that listen on it.
struct map addresses SECTION("maps") = {BPF_MAP_TYPE_HASH, sizeof(struct address), 4, 16384, 0};
struct map claims SECTION("maps") = {BPF_MAP_TYPE_HASH, sizeof(struct claim), 4, 16384, 0};
// The MACs on the node's ports, each with its `enum mac_owner`.
struct map macs SECTION("maps") = {BPF_MAP_TYPE_HASH, sizeof(struct mac), 4, 16384, 0};
// Its one entry is 1 if the node only observes.
struct map observing SECTION("maps") = {BPF_MAP_TYPE_ARRAY, 4, 4, 1, 0};

// The networks that may send tunnels and grants.
struct map sources SECTION("maps") = {BPF_MAP_TYPE_LPM_TRIE, sizeof(struct network), 4, 16384,
                                      BPF_F_NO_PREALLOC};
// The networks of the containers that the server routes for.
struct map containers SECTION("maps") = {BPF_MAP_TYPE_LPM_TRIE, sizeof(struct network), 4, 16384,
                                         BPF_F_NO_PREALLOC};
// The last source that each core has refused, or zero.
struct map last_refused SECTION("maps") = {BPF_MAP_TYPE_PERCPU_ARRAY, 4, sizeof(struct address), 1,
                                           0};
// Frames that no socket got, by `enum counter`.
struct map counters SECTION("maps") = {BPF_MAP_TYPE_PERCPU_ARRAY, 4, 8, COUNTERS, 0};

static void *(*const lookup)(void *map, const void *key) = (void *)BPF_FUNC_map_lookup_elem;
static long (*const redirect)(void *map, __u64 key, __u64 miss) = (void *)BPF_FUNC_redirect_map;
static __u64 (*const length_of)(struct xdp_md *frame) = (void *)BPF_FUNC_xdp_get_buff_len;
static long (*const load_bytes)(struct xdp_md *frame, __u32 offset, void *to,
                                __u32 len) = (void *)BPF_FUNC_xdp_load_bytes;

struct packet {
    struct xdp_md *frame;
    // The header that is being read, and the end of the frame's first buffer.
    const __u8 *at, *end;
    // If not null, each header is first copied to this buffer from `offset` in the frame.
    __u8 *copy;
    __u32 offset;
    struct address source, destination;
    struct mac to;
    // FRAGMENT for a fragment after the first, which has no header of its protocol.
    __u8 protocol;
};

// Whether the frame has `len` more bytes. If it does, they can be read at `p->at`.
INLINE bool has(struct packet *p, __u32 len) {
    if (!p->copy)
        return p->at + len <= p->end;
    p->at = p->copy;
    return len ? !load_bytes(p->frame, p->offset, p->copy, len) : p->offset <= length_of(p->frame);
}

INLINE void skip(struct packet *p, __u32 len) {
    p->at += len;
    p->offset += len;
}

INLINE __u32 be16(const __u8 *at) { return at[0] << 8 | at[1]; }
INLINE __u32 be32(const __u8 *at) { return be16(at) << 16 | be16(at + 2); }

// Each `read_` function steps over one header, and returns false if the frame is not for the node.

INLINE bool read_ethernet(struct packet *p, __u32 *type) {
    if (!has(p, 14))
        return false;
    __builtin_memcpy(&p->to, p->at, sizeof(p->to));
    *type = be16(p->at + 12);
    skip(p, 14);
#pragma unroll
    for (int tags = 0; tags < 2 && (*type == VLAN || *type == QINQ || *type == OLD_QINQ); tags++) {
        if (!has(p, 4))
            return false;
        *type = be16(p->at + 2);
        skip(p, 4);
    }
    return true;
}

INLINE bool read_ipv4(struct packet *p) {
    if (!has(p, 20) || p->at[0] >> 4 != 4)
        return false;
    __u32 len = (p->at[0] & 0x0f) * 4;
    bool is_later_fragment = be16(p->at + 6) & 0x1fff;
    if (len < 20)
        return false;
    p->protocol = is_later_fragment ? FRAGMENT : p->at[9];
    p->source.bytes[10] = p->source.bytes[11] = 0xff;
    p->destination = p->source;
    __builtin_memcpy(p->source.bytes + 12, p->at + 12, 4);
    __builtin_memcpy(p->destination.bytes + 12, p->at + 16, 4);
    skip(p, len);
    return true;
}

INLINE bool read_ipv6(struct packet *p) {
    if (!has(p, 40) || p->at[0] >> 4 != 6)
        return false;
    p->protocol = p->at[6];
    __builtin_memcpy(&p->source, p->at + 8, 16);
    __builtin_memcpy(&p->destination, p->at + 24, 16);
    skip(p, 40);
#pragma unroll
    for (int extensions = 0; extensions < 3; extensions++) {
        bool is_fragment = p->protocol == FRAGMENT;
        if (p->protocol != HOP_BY_HOP && p->protocol != OPTS && !is_fragment)
            break;
        if (!has(p, 8))
            return false;
        if (is_fragment && be16(p->at + 2) >> 3)
            break;
        p->protocol = p->at[0];
        skip(p, is_fragment ? 8 : 8 + 8 * p->at[1]);
    }
    return true;
}

INLINE bool read_gre(struct packet *p, struct claim *tunnel) {
    if (!has(p, 4) || p->at[1] & 7)
        return false;
    __u32 flags = p->at[0];
    __u32 type = be16(p->at + 2);
    skip(p, flags & HAS_CHECKSUM ? 8 : 4);
    if (type != ERSPAN_3 && type != ERSPAN_1_OR_2) {
        tunnel->class = type == ETHERNET ? CLASS_GRETAP : CLASS_GRE;
        tunnel->id = flags & HAS_KEY && has(p, 4) ? be32(p->at) : 0;
        return true;
    }
    tunnel->class = CLASS_ERSPAN;
    skip(p, (flags & HAS_KEY ? 4 : 0) + (flags & HAS_SEQUENCE ? 4 : 0));
    if ((type == ERSPAN_3 || flags & HAS_SEQUENCE) && has(p, 4))
        tunnel->id = be16(p->at + 2) & 0x3ff;
    return true;
}

INLINE bool is_udp_to(struct packet *p, __u32 port) {
    return p->protocol == UDP && has(p, 8) && be16(p->at + 2) == port;
}

INLINE bool read_tunnel(struct packet *p, struct claim *tunnel) {
    if (is_udp_to(p, VXLAN_PORT)) {
        tunnel->class = CLASS_VXLAN;
        tunnel->id = has(p, 16) ? be32(p->at + 12) >> 8 : 0;
        return true;
    }
    if (p->protocol == GRE)
        return read_gre(p, tunnel);
    tunnel->class = CLASS_IPIP;
    return p->protocol == IN_4 || p->protocol == IN_6;
}

// Tries the exact claim, then any remote, then any id as well.
INLINE bool is_claimed(struct claim *tunnel) {
    if (lookup(&claims, tunnel))
        return true;
    tunnel->remote = (struct address){0};
    if (lookup(&claims, tunnel))
        return true;
    tunnel->id = 0;
    tunnel->any_id = 1;
    return lookup(&claims, tunnel);
}

INLINE bool is_group(const struct address *address) {
    __u32 words[3];
    __builtin_memcpy(words, address, sizeof(words));
    bool is_ipv4 = (words[0] | words[1]) == 0 && words[2] == 0xffff0000;
    return is_ipv4 ? address->bytes[12] >= 224 : address->bytes[0] == 0xff;
}

INLINE __u32 owner_of(struct mac mac) {
    const __u32 *owner = lookup(&macs, &mac);
    return owner ? *owner : NOBODY;
}

INLINE bool is_observing(void) {
    __u32 first = 0;
    const __u32 *is_on = lookup(&observing, &first);
    return is_on && *is_on;
}

// An echo reply whose data starts with "Spillway". The node checks the cookie that follows.
INLINE bool is_marker_reply(struct packet *p) {
    if ((p->protocol != ICMP && p->protocol != ICMPV6) || !has(p, 16))
        return false;
    return p->at[0] == (p->protocol == ICMP ? ICMP_REPLY : ICMPV6_REPLY) &&
           be32(p->at + 8) == 0x5370696c && be32(p->at + 12) == 0x6c776179;
}

// `classes` are those of the tunnel devices that listen on the packet's destination.
INLINE bool is_tunnel_or_grant(struct packet *p, __u32 classes) {
    if (is_udp_to(p, CREDIT_PORT))
        return true;
    struct claim tunnel = {.remote = p->source};
    return read_tunnel(p, &tunnel) && !(classes & tunnel.class && is_claimed(&tunnel));
}

INLINE bool is_in(struct map *networks, __u32 type, const struct address *address) {
    struct network key = {.bits = 16 + 128, .type = {type >> 8, type}, .address = *address};
    return lookup(networks, &key);
}

INLINE void count(__u32 counter) {
    __u64 *frames = lookup(&counters, &counter);
    if (frames)
        ++*frames;
}

INLINE int to_socket(const struct xdp_md *frame) {
    int action = (int)redirect(&sockets, frame->rx_queue_index, XDP_PASS);
    if (action != XDP_REDIRECT)
        count(NO_SOCKET);
    return action;
}

INLINE int refuse(const struct packet *p) {
    __u32 first = 0;
    struct address *last = lookup(&last_refused, &first);
    if (last)
        *last = p->source;
    count(REFUSED);
    return XDP_DROP;
}

INLINE int verdict(struct xdp_md *frame, __u8 *copy) {
    struct packet p = {.at = (void *)(long)frame->data, .end = (void *)(long)frame->data_end};
    p.frame = frame;
    p.copy = copy;
    __u32 type = 0;
    if (!read_ethernet(&p, &type) || type == ARP)
        return XDP_PASS;
    if (type == PAUSE)
        return to_socket(frame);
    __u32 owner = owner_of(p.to);
    if (owner == NOBODY && !(p.to.bytes[0] & 1) && is_observing())
        return to_socket(frame);
    if (type != IPV4 && type != IPV6) {
        count(OTHER_PROTOCOL);
        return XDP_PASS;
    }
    if (!(type == IPV4 ? read_ipv4(&p) : read_ipv6(&p)))
        return XDP_PASS;
    if (!has(&p, 0) || is_group(&p.destination) || owner == CONTAINER)
        return XDP_PASS;
    struct address destination = p.destination;
    const __u32 *classes = lookup(&addresses, &destination);
    if (!classes) {
        // Only a neighbour can send a packet for another host, so its source is not checked.
        bool is_passing = owner == STEERED || is_udp_to(&p, ROCE_PORT);
        return is_passing && !is_in(&containers, type, &destination) ? to_socket(frame) : XDP_PASS;
    }
    // Replies come from the receivers, and the node checks their cookies.
    if (owner == STEERED && is_marker_reply(&p))
        return to_socket(frame);
    if (!is_tunnel_or_grant(&p, *classes))
        return XDP_PASS;
    return is_in(&sources, type, &p.source) ? to_socket(frame) : refuse(&p);
}

SECTION("xdp") int deflected(struct xdp_md *frame) { return verdict(frame, 0); }

// The same program for frames that span several buffers. Old kernels refuse to load it. A driver
// need not put the headers in the first buffer: at a large MTU, mlx5 leaves that buffer empty.
SECTION("xdp.frags") int deflected_frags(struct xdp_md *frame) {
    __u64 first = (const __u8 *)(long)frame->data_end - (const __u8 *)(long)frame->data;
    if (first >= ROOM_FOR_HEADERS || first == length_of(frame))
        return verdict(frame, 0);
    __u8 copy[LONGEST_READ] __attribute__((aligned(8)));
    return verdict(frame, copy);
}

// For the lab's forwarder, which takes every frame of the interface that it runs on.
SECTION("xdp") int everything(struct xdp_md *frame) { return to_socket(frame); }
SECTION("xdp.frags") int everything_frags(struct xdp_md *frame) { return to_socket(frame); }
