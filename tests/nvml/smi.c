/* The queries of nvidia-smi that the GPU check makes, answered as by `--format=csv,noheader,nounits`. */
#include "stand_in.c"
#include <string.h>

enum { INVALID_ARGUMENT = 2, HARDWARE_SLOWDOWN = 8 };

static int print_field(const char *field, unsigned index, const struct gpu *g) {
    static const char *actions[] = {"None", "Reset", "Reboot", "Drain P2P", "Drain and Reset"};
#define IS(name) (strcmp(field, name) == 0)
    if (IS("index")) return printf("%u", index);
    if (IS("uuid")) return printf("GPU-%u", index);
    if (IS("name")) return printf("%s", g->name);
    if (IS("driver_version")) return printf("stand-in");
    if (IS("temperature.gpu")) return printf("91");
    if (IS("memory.used")) return printf("%llu", g->idle_mib);
    if (IS("memory.total")) return printf("143771");
    if (IS("power.limit")) return printf("700.00");
    if (IS("clocks.max.sm")) return printf("1980");
    if (IS("ecc.errors.uncorrected.volatile.total")) return printf("%llu", g->errors);
    if (IS("clocks_throttle_reasons.hw_slowdown")) return printf(g->throttle & HARDWARE_SLOWDOWN ? "Active" : "Not Active");
    if (IS("gpu_recovery_action")) return printf("%s", actions[g->recovery_action]);
    printf("Field \"%s\" is not a valid field to query.\n", field);
    exit(INVALID_ARGUMENT);
}

static void print_gpu(const char *query, unsigned index, const struct gpu *g) {
    char *fields = strdup(query);
    for (char *field = strtok(fields, ","); field; field = strtok(NULL, ",")) {
        if (field != fields) printf(", ");
        print_field(field, index, g);
    }
    printf("\n");
    free(fields);
}

int main(int count, char **arguments) {
    const char *gpu_query = "--query-gpu=";
    if (count < 2) return INVALID_ARGUMENT;
    struct gpu g;
    for (unsigned index = 0; load(index + 1, &g) == OK; index++) {
        if (strncmp(arguments[1], gpu_query, strlen(gpu_query)) == 0)
            print_gpu(arguments[1] + strlen(gpu_query), index, &g);
        else if (strcmp(arguments[1], "--query-compute-apps=gpu_uuid") == 0)
            while (g.processes--) printf("GPU-%u\n", index);
        else
            return INVALID_ARGUMENT;
    }
    return OK;
}
