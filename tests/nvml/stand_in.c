/* The few calls of NVML that the node makes. Each reads the file STATE anew, which has a line for each GPU:
 * idle MiB, MiB while it is watched, processes, ECC errors, throttle reasons, Xid, whether it is lost, recovery action,
 * the mask of the cores near it, and its name. Processes that call standInHold are added to those figures. */
#define _POSIX_C_SOURCE 200809L
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

typedef unsigned long long u64;
enum { OK = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, TIMEOUT = 10, LOST = 15 };
enum { XID_EVENT = 8, RECOVERY_ACTION_FIELD = 230, UNSIGNED_INT_TYPE = 1, MOST_GPUS = 16, MOST_HOLDERS = 8 };

struct gpu { u64 idle_mib, busy_mib, processes, errors, throttle, xid, is_lost, recovery_action, near_cores; char name[64]; };
struct events { uintptr_t device; int is_told; };
struct memory { unsigned version; u64 total, reserved, free, used; };
struct event { uintptr_t device; u64 type, data; unsigned instances[2]; };
struct field { unsigned id, scope; long long timestamp, latency; int type, status; union { unsigned number; u64 widest; }; };

/* A device's handle is its index plus one. */
static _Atomic int is_watched[MOST_GPUS + 1];

/* A holder locks a byte of this file for each MiB, so the kernel frees it as a driver would, however the holder ends. */
#define HOLDERS STATE ".holders"

static struct flock holder_lock(uintptr_t device, int place, u64 mib) {
    return (struct flock){.l_type = F_WRLCK, .l_start = (device * MOST_HOLDERS + place) << 32, .l_len = mib};
}

/* In place of CUDA: the caller computes on that GPU, and holds that memory, until it ends. */
int standInHold(const char *uuid, unsigned mib) {
    int file = open(HOLDERS, O_RDWR | O_CREAT, 0600);
    for (int place = 0; place < MOST_HOLDERS; place++) {
        struct flock lock = holder_lock(atoi(uuid + 4) + 1, place, mib);
        if (fcntl(file, F_SETLK, &lock) == 0) return OK;
    }
    return INSUFFICIENT_SIZE;
}

static void add_holders(uintptr_t device, struct gpu *g) {
    int file = open(HOLDERS, O_RDONLY | O_CLOEXEC);
    if (file < 0) return;
    for (int place = 0; place < MOST_HOLDERS; place++) {
        struct flock lock = holder_lock(device, place, 1);
        if (fcntl(file, F_GETLK, &lock) != 0 || lock.l_type == F_UNLCK) continue;
        g->processes++;
        g->idle_mib += lock.l_len;
        g->busy_mib += lock.l_len;
    }
    close(file);
}

static int load(uintptr_t device, struct gpu *g) {
    FILE *file = fopen(STATE, "r");
    int fields = 0;
    for (uintptr_t line = 0; file && line < device; line++)
        fields = fscanf(file, "%llu %llu %llu %llu %llu %llu %llu %llu %llu %63[^\n]", &g->idle_mib, &g->busy_mib,
                        &g->processes, &g->errors, &g->throttle, &g->xid, &g->is_lost, &g->recovery_action,
                        &g->near_cores, g->name);
    if (file) fclose(file);
    if (fields != 10) return NOT_FOUND;
    add_holders(device, g);
    return g->is_lost ? LOST : OK;
}

#define LOAD(device) struct gpu g; int status = load(device, &g); if (status) return status

int nvmlInit_v2(void) { return OK; }
int nvmlShutdown(void) { return OK; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    struct gpu g;
    for (*count = 0; *count < MOST_GPUS && load(*count + 1, &g) != NOT_FOUND;) ++*count;
    return OK;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, uintptr_t *device) { LOAD(*device = index + 1); return OK; }
int nvmlDeviceGetHandleByUUID(const char *uuid, uintptr_t *device) { LOAD(*device = atoi(uuid + 4) + 1); return OK; }
int nvmlDeviceGetUUID(uintptr_t device, char *out, unsigned room) { snprintf(out, room, "GPU-%d", (int)device - 1); return OK; }
int nvmlDeviceGetName(uintptr_t device, char *out, unsigned room) { LOAD(device); snprintf(out, room, "%s", g.name); return OK; }
int nvmlDeviceGetTemperature(uintptr_t device, int, unsigned *celsius) { LOAD(device); *celsius = 91; return OK; }
int nvmlDeviceGetPowerUsage(uintptr_t device, unsigned *milliwatts) { LOAD(device); *milliwatts = 650000; return OK; }
int nvmlDeviceGetClockInfo(uintptr_t device, int, unsigned *mhz) { LOAD(device); *mhz = 1980; return OK; }
int nvmlDeviceGetTotalEccErrors(uintptr_t device, int, int, u64 *count) { LOAD(device); *count = g.errors; return OK; }
int nvmlDeviceGetCurrentClocksThrottleReasons(uintptr_t device, u64 *bits) { LOAD(device); *bits = g.throttle; return OK; }

int nvmlDeviceGetMemoryInfo_v2(uintptr_t device, struct memory *memory) {
    LOAD(device);
    memory->used = (is_watched[device] ? g.busy_mib : g.idle_mib) << 20;
    return OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(uintptr_t device, unsigned *count, void *) {
    LOAD(device);
    return (*count = g.processes) ? INSUFFICIENT_SIZE : OK;
}

/* Each field has a status of its own, and the call succeeds even if none of them does. */
int nvmlDeviceGetFieldValues(uintptr_t device, int count, struct field *fields) {
    LOAD(device);
    for (struct field *field = fields; field < fields + count; field++) {
        field->status = field->id == RECOVERY_ACTION_FIELD ? OK : NOT_SUPPORTED;
        field->type = UNSIGNED_INT_TYPE;
        field->number = g.recovery_action;
    }
    return OK;
}

int nvmlDeviceGetCpuAffinity(uintptr_t device, unsigned words, unsigned long *mask) {
    LOAD(device);
    if (!g.near_cores) return NOT_SUPPORTED;
    for (unsigned word = 0; word < words; word++) mask[word] = word == 0 ? g.near_cores : 0;
    return OK;
}

int nvmlEventSetCreate(struct events **set) { *set = calloc(1, sizeof **set); return OK; }
int nvmlDeviceRegisterEvents(uintptr_t device, u64, struct events *set) { is_watched[set->device = device] = 1; return OK; }
int nvmlEventSetFree(struct events *set) { is_watched[set->device] = 0; free(set); return OK; }

int nvmlEventSetWait_v2(struct events *set, struct event *event, unsigned) {
    LOAD(set->device);
    if (!g.xid || set->is_told++) return TIMEOUT;
    *event = (struct event){set->device, XID_EVENT, g.xid, {0, 0}};
    return OK;
}
