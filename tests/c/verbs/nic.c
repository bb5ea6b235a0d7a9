/* A preloaded library that makes Soft-RoCE as strict as another NIC.
 *
 * TEST_NIC lists traits as NAME=VALUE for all devices, or as DEVICE.NAME=VALUE for one. The first
 * mention counts. tests/src/profile.rs combines them into profiles of real devices.
 *
 *   inline-limit      A queue pair that asks for more inline data is refused.
 *   inline-grant      What a queue pair gets, whatever it asks for.
 *   srq=0             There are no shared receive queues.
 *   speed, width      The port's codes for them.
 *   port-class        The traffic class that sysfs shows for the port.
 *   smi=1, nvswitch=1 The device is for management.
 *   vendor            The device's vendor_id.
 *   relaxed=0         Memory cannot be registered for relaxed ordering.
 *   show-keys=1       Each WRITE and READ prints whether its two keys are relaxed or strict.
 *   vendor-err        Is put in each failed completion.
 *   infiniband=1      The port has a LID and partitions, and packets are routed by LID.
 *   pkey0 ... pkey3   Its partition keys.
 *   subnet, flid      Its subnet's number, and the LID at which routers reach it.
 *   traffic-class, service-level, pkey-index
 *                     The network drops packets that have another.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <linux/netlink.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#undef ibv_query_port

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
/* These have an older version too, which dlsym may find first. */
#define REAL_1_1(name) ((__typeof__(&name))dlvsym(RTLD_NEXT, #name, "IBVERBS_1.1"))

enum { FIRST_LID = 10, PARTITION_KEYS = 4, NO_SUCH_PAIR = 0xfffff0, ATTRIBUTE_DEVICE_TYPE = 99 };

/* What is kept of a queue pair, as its qp_context. */
struct pair {
    uint32_t inline_granted;
    uint16_t pkey_index;
};

static struct ibv_context_ops provider;

/* A trait of the device rxeN. */
static long trait(int device, const char *name, long otherwise) {
    char own[64];
    int prefix = snprintf(own, sizeof own, "rxe%d.", device);
    size_t len = strlen(name);
    for (const char *word = getenv("TEST_NIC"); word; word = strchr(word, ' ')) {
        word += strspn(word, " ");
        const char *key = strncmp(word, own, prefix) ? word : word + prefix;
        if (!strncmp(key, name, len) && key[len] == '=') return strtol(key + len + 1, NULL, 0);
    }
    return otherwise;
}

static int number(struct ibv_context *context) {
    return atoi(context->device->name + strlen("rxe"));
}

/* The first regions of this process that were registered for relaxed ordering. */
static struct {
    int device;
    uint32_t lkey, rkey;
} relaxed[64];
static int relaxed_count;

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *start, size_t len, uint64_t iova,
                                unsigned access) {
    int device = number(pd->context), is_relaxed = access & IBV_ACCESS_RELAXED_ORDERING;
    if (is_relaxed && !trait(device, "relaxed", 1)) {
        errno = EINVAL;
        return NULL;
    }
    struct ibv_mr *region = REAL(ibv_reg_mr_iova2)(pd, start, len, iova, access);
    if (!region || !is_relaxed) return region;
    size_t index = __atomic_fetch_add(&relaxed_count, 1, __ATOMIC_RELAXED);
    if (index < sizeof relaxed / sizeof *relaxed)
        relaxed[index] = (__typeof__(*relaxed)){device, region->lkey, region->rkey};
    return region;
}

static void show_keys(int device, const struct ibv_send_wr *request) {
    const char *local = "strict", *remote = "strict";
    for (size_t index = 0; index < sizeof relaxed / sizeof *relaxed; index++) {
        int is_local = relaxed[index].device == device;
        if (is_local && relaxed[index].lkey == request->sg_list->lkey) local = "relaxed";
        if (!is_local && relaxed[index].rkey == request->wr.rdma.rkey) remote = "relaxed";
    }
    fprintf(stderr, "keys: %s %s\n", local, remote);
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *first, struct ibv_send_wr **bad) {
    const struct pair *pair = qp->qp_context;
    for (*bad = first; *bad; *bad = (*bad)->next) {
        uint32_t len = (*bad)->num_sge ? (*bad)->sg_list->length : 0;
        /* Some NICs take a length of 0 to mean 2 GiB. */
        if ((*bad)->num_sge && !len) return EINVAL;
        if ((*bad)->send_flags & IBV_SEND_INLINE && len > pair->inline_granted) return EINVAL;
        if ((*bad)->opcode != IBV_WR_SEND_WITH_IMM && trait(number(qp->context), "show-keys", 0))
            show_keys(number(qp->context), *bad);
    }
    return provider.post_send(qp, first, bad);
}

static int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *entries) {
    int count = provider.poll_cq(cq, room, entries);
    for (struct ibv_wc *entry = entries; entry < entries + count; entry++) {
        if (entry->status == IBV_WC_SUCCESS) continue;
        /* ibv_poll_cq(3) promises only these fields of a failed completion. */
        struct ibv_wc failed = *entry;
        memset(entry, 0xff, sizeof *entry);
        entry->wr_id = failed.wr_id;
        entry->status = failed.status;
        entry->qp_num = failed.qp_num;
        entry->vendor_err = trait(number(cq->context), "vendor-err", 0);
    }
    return count;
}

/* The data path's calls are inline, and go through the context. */
struct ibv_context *ibv_open_device(struct ibv_device *device) {
    struct ibv_context *context = REAL_1_1(ibv_open_device)(device);
    if (context) {
        provider.post_send = context->ops.post_send;
        provider.poll_cq = context->ops.poll_cq;
        context->ops.post_send = post_send;
        context->ops.poll_cq = poll_cq;
    }
    return context;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr) {
    int status = REAL_1_1(ibv_query_device)(context, attr);
    if (!trait(number(context), "srq", 1)) attr->max_srq = attr->max_srq_wr = attr->max_srq_sge = 0;
    attr->vendor_id = trait(number(context), "vendor", attr->vendor_id);
    return status;
}

int ibv_query_port(struct ibv_context *context, uint8_t port,
                   struct _compat_ibv_port_attr *compat) {
    int status = REAL_1_1(ibv_query_port)(context, port, compat), device = number(context);
    struct ibv_port_attr *attr = (struct ibv_port_attr *)compat;
    attr->active_speed = trait(device, "speed", attr->active_speed);
    attr->active_width = trait(device, "width", attr->active_width);
    if (trait(device, "infiniband", 0)) {
        attr->link_layer = IBV_LINK_LAYER_INFINIBAND;
        attr->flags = 0;
        attr->lid = FIRST_LID + device;
        attr->pkey_tbl_len = PARTITION_KEYS;
    }
    return status;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *key) {
    char name[16];
    snprintf(name, sizeof name, "pkey%d", index);
    *key = htons(trait(number(context), name, index ? 0 : 0xffff));
    return 0;
}

/* Entry 0 is the port's own GID, and entry 1 the one that routers know. */
static union ibv_gid infiniband_gid(int device, int index) {
    int subnet = trait(device, "subnet", 0), flid = index ? trait(device, "flid", 0) : 0;
    return (union ibv_gid){
        .raw = {0xfe, subnet ? 0xc0 : 0x80, 0, 0, flid >> 8, flid, 0, subnet, [15] = device + 1}};
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index,
                      struct ibv_gid_entry *entry, uint32_t flags, size_t size) {
    int device = number(context);
    if (!trait(device, "infiniband", 0))
        return REAL(_ibv_query_gid_ex)(context, port, index, entry, flags, size);
    if (index > (trait(device, "flid", 0) != 0)) return ENODATA;
    *entry = (struct ibv_gid_entry){infiniband_gid(device, index), index, port, IBV_GID_TYPE_IB};
    return 0;
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *attr) {
    if (trait(number(pd->context), "srq", 1)) return REAL_1_1(ibv_create_srq)(pd, attr);
    errno = EOPNOTSUPP;
    return NULL;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr) {
    int device = number(pd->context);
    uint32_t wanted = attr->cap.max_inline_data;
    if (wanted > trait(device, "inline-limit", wanted)) {
        errno = EINVAL;
        return NULL;
    }
    uint32_t granted = attr->cap.max_inline_data = trait(device, "inline-grant", wanted);
    struct ibv_qp *qp = REAL_1_1(ibv_create_qp)(pd, attr);
    if (qp) {
        struct pair *pair = qp->qp_context = calloc(1, sizeof *pair);
        attr->cap.max_inline_data = pair->inline_granted = granted;
    }
    return qp;
}

int ibv_destroy_qp(struct ibv_qp *qp) {
    free(qp->qp_context);
    return REAL_1_1(ibv_destroy_qp)(qp);
}

/* Turns an InfiniBand path into Soft-RoCE's, and returns whether switches would deliver on it. */
static int translate_path(int device, struct ibv_ah_attr *path) {
    int remote = path->is_global ? path->grh.dgid.raw[15] - 1 : path->dlid - FIRST_LID;
    int delivered = path->dlid == FIRST_LID + remote;
    if (trait(device, "subnet", 0) != trait(remote, "subnet", 0)) {
        union ibv_gid routable = infiniband_gid(remote, 1);
        delivered = path->is_global && path->grh.hop_limit > 1 && path->grh.sgid_index == 1 &&
                    path->dlid == trait(remote, "flid", -1) &&
                    !memcmp(&path->grh.dgid, &routable, sizeof routable);
    }
    path->is_global = 1;
    path->grh.sgid_index = 1;
    path->grh.hop_limit = 64;
    path->grh.dgid = (union ibv_gid){.raw = {[10] = 0xff, 0xff, 192, 0, 2, 1 + (remote & 1)}};
    return delivered;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *given, int mask) {
    struct pair *pair = qp->qp_context;
    struct ibv_qp_attr attr = *given;
    int device = number(qp->context);
    if (mask & IBV_QP_PKEY_INDEX) {
        pair->pkey_index = attr.pkey_index;
        attr.pkey_index = 0;
    }
    if (mask & IBV_QP_AV) {
        struct ibv_ah_attr *path = &attr.ah_attr;
        int class = path->grh.traffic_class;
        int delivered = class == trait(device, "traffic-class", class) &&
                        path->sl == trait(device, "service-level", path->sl) &&
                        pair->pkey_index == trait(device, "pkey-index", pair->pkey_index);
        if (trait(device, "infiniband", 0)) delivered &= translate_path(device, path);
        if (!delivered) attr.dest_qp_num = NO_SUCH_PAIR;
    }
    return REAL_1_1(ibv_modify_qp)(qp, &attr, mask);
}

static int file_with(const char *text) {
    int file = memfd_create("sysfs", MFD_CLOEXEC);
    return pwrite(file, text, strlen(text), 0) < 0 ? -1 : file;
}

int open64(const char *path, int flags, ...) {
    char attribute[64], text[64];
    int device;
    if (sscanf(path, "/sys/class/infiniband/rxe%d/%63s", &device, attribute) == 2) {
        long class = trait(device, "port-class", -1);
        snprintf(text, sizeof text, "Global tclass=%ld\n", class);
        if (!strcmp(attribute, "tc/1/traffic_class") && class >= 0) return file_with(text);
        if (!strcmp(attribute, "device/vpd") && trait(device, "nvswitch", 0))
            return file_with("\x82VA MLX:MN=MLNX:SMDL=SW_MNG:MODL=C7010Z");
    }
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return openat64(AT_FDCWD, path, flags, mode);
}

/* Adds a type to the kernel's description of a device. */
ssize_t recv(int socket, void *buffer, size_t room, int flags) {
    ssize_t len = recvfrom(socket, buffer, room, flags, NULL, NULL);
    struct nlmsghdr *message = buffer;
    const struct {
        struct nlattr header;
        uint8_t type[4];
    } smi = {{NLA_HDRLEN + 1, ATTRIBUTE_DEVICE_TYPE}, {1}};
    if (len < NLMSG_HDRLEN || message->nlmsg_len != len || len + sizeof smi > room) return len;
    const char *name = memmem(buffer, len, "rxe", strlen("rxe"));
    if (!name || !trait(atoi(name + strlen("rxe")), "smi", 0)) return len;
    memcpy((char *)buffer + len, &smi, sizeof smi);
    return message->nlmsg_len += sizeof smi;
}
