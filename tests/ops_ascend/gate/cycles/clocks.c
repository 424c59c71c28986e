/* The clocks of one vector core of an Atlas A2. This is a model: it computes no floats, and its cycles are not times.

   Every pipe runs its instructions in order from a queue, and the scalar unit issues them all.
   Scalar loads always hit their cache, and cores do not compete for memory. Each of the guesses has clocks of its own. */

#include <math.h>
#include <stdint.h>
#include <string.h>

enum { SCALAR = 0, VECTOR = 1, FETCH = 4, STORE = 5, ALL = 6, PIPES = 8, EVENTS = 8, GUESSES = 2, ARRAYS = 64 };
/* Huawei's figures, from the cost model of PyPTO: framework/src/cost_model/simulation_ca/A2A3/model/. */
static const double BYTES_A_CYCLE = 87, FETCH_LATENCY = 351, STORE_LATENCY = 207, SCALAR_CYCLES = 2;
enum { QUEUE_LENGTH = 32 };
static const double RAGGED_CYCLES = 16;  /* a guess: what an addition costs more if it ends within a repeat */

typedef struct {
    double least_dma;      /* the guess: the cycles for which even the smallest DMA occupies its pipe */
    double started[PIPES][QUEUE_LENGTH];  /* when a pipe began each of its latest instructions */
    double ready[PIPES];   /* when a pipe can start its next instruction */
    double done[PIPES];    /* when the results of all that it was given have arrived */
    int streaming;         /* whether the vector unit is under way, so that an instruction needs no start */
    double flags[PIPES][PIPES][EVENTS];
} Clocks;
typedef struct { char *start, *stop; int64_t holds_ids; } Array;

static Clocks clocks[GUESSES];
static Array arrays[ARRAYS];
static uint64_t issued[PIPES];
static int64_t array_count, program, control, mask;
#define EACH_GUESS for (Clocks *c = clocks; c < clocks + GUESSES; c++)

/* Called from Python */

void set_arrays(const Array *given, int64_t count) { memcpy(arrays, given, (array_count = count) * sizeof *given); }

void start_program(int64_t number, const double *guesses) {
    memset(clocks, 0, sizeof clocks);
    EACH_GUESS c->least_dma = guesses[c - clocks];
    program = number, control = mask = 0;
}

static double finish_of(const Clocks *c, int64_t pipe) { return fmax(c->ready[pipe], c->done[pipe]); }

static double finish_of_all(const Clocks *c) {
    double latest = 0;
    for (int pipe = 0; pipe < PIPES; pipe++) latest = fmax(latest, finish_of(c, pipe));
    return latest;
}

void end_program(double *cycles) { EACH_GUESS cycles[c - clocks] = finish_of_all(c); }

/* Called from a kernel */

int64_t program_number(void) { return program; }
int64_t no_value(void) { return 0; }
int64_t get_control(void) { return control; }
void set_control(int64_t bits) { control = bits; }
int64_t set_bit(int64_t bits, int64_t place) { return bits | 1LL << place; }
int64_t clear_bit(int64_t bits, int64_t place) { return bits & ~(1LL << place); }
void set_mask(int64_t upper_half, int64_t bits) { if (!upper_half) mask = bits; }
void scalar(int64_t instructions) { EACH_GUESS c->ready[SCALAR] += instructions * SCALAR_CYCLES; }

/* Put an instruction in a pipe's queue, and say when it starts. The scalar unit waits while that queue is full. */
static double enqueue(Clocks *c, int pipe) {
    double *place = &c->started[pipe][issued[pipe] % QUEUE_LENGTH];
    c->ready[SCALAR] = fmax(c->ready[SCALAR], *place);
    return *place = fmax(c->ready[pipe], c->ready[SCALAR]);
}

static void occupy_vector(double start, double body, double drain) {
    EACH_GUESS {
        if (c->ready[SCALAR] > finish_of(c, VECTOR)) c->streaming = 0;
        c->ready[VECTOR] = enqueue(c, VECTOR) + body + (c->streaming ? 0 : start);
        c->done[VECTOR] = c->ready[VECTOR] + drain, c->streaming = 1;
    }
    issued[VECTOR]++;
}

/* The top byte of `config` counts the repeats, unless a control bit makes the mask a count of elements. */
void vector(int64_t start, int64_t repeat, int64_t drain, int64_t lanes, int64_t minds_ragged, uint64_t config) {
    int by_count = control >> 56 & 1;
    int64_t repeats = by_count ? (mask + lanes - 1) / lanes : (int64_t)(config >> 56);
    occupy_vector(start, repeat * repeats + (by_count && minds_ragged && mask % 64 ? RAGGED_CYCLES : 0), drain);
}

void copy_within(int64_t config) { occupy_vector(0, 1 + (config >> 4 & 0xfff) * (config >> 16 & 0xffff) / 8., 0); }

static void occupy_dma(int pipe, double bytes) {
    EACH_GUESS {
        c->ready[pipe] = enqueue(c, pipe) + fmax(c->least_dma, bytes / BYTES_A_CYCLE);
        c->done[pipe] = c->ready[pipe] + (pipe == FETCH ? FETCH_LATENCY : STORE_LATENCY);
    }
    issued[pipe]++;
}

static const Array *array_with(const char *start, int64_t bytes) {
    for (const Array *x = arrays; x < arrays + array_count; x++)
        if (x->start <= start && start + bytes <= x->stop) return x;
    return 0;
}

/* An address that came from the vector unit is arbitrary here, so the scalar unit may be sent anywhere. */
void *within_bounds(char *address) {
    static int64_t nowhere;
    return nowhere = 0, array_with(address, 1) ? (void *)address : &nowhere;
}

static int moves_ids(const char *address, int64_t bursts, int64_t bytes) {
    const Array *array = bursts == 1 ? array_with(address, bytes) : 0;
    return array && array->holds_ids;
}

/* Ids do arrive, since they steer loops. */
void fetch(char *to, const char *from, int64_t config) {
    int64_t bursts = config >> 4 & 0xfff, bytes = config >> 16 & 0x1fffff;
    if (moves_ids(from, bursts, bytes)) memcpy(to, from, bytes);
    occupy_dma(FETCH, bursts * bytes);
}

void store(int64_t config) { occupy_dma(STORE, (config >> 4 & 0xfff) * (config >> 16 & 0x1fffff)); }

void set_flag(int64_t from, int64_t to, int64_t event) {
    EACH_GUESS c->flags[from][to][event] = fmax(finish_of(c, from), c->ready[SCALAR]);
}

void wait_flag(int64_t from, int64_t to, int64_t event) {
    EACH_GUESS {
        if (to == VECTOR && c->flags[from][to][event] > finish_of(c, VECTOR)) c->streaming = 0;
        c->ready[to] = fmax(c->ready[to], c->flags[from][to][event]);
    }
}

void barrier(int64_t pipe) {
    EACH_GUESS {
        if (pipe == ALL) c->ready[SCALAR] = finish_of_all(c);
        else c->ready[pipe] = finish_of(c, pipe);
        if (pipe == ALL || pipe == VECTOR) c->streaming = 0;
    }
}

/* The peer: DGL-Ascend 0.0.3's fp32 sum over a range of rows, as we read its source. It fetches all of a row's
   neighbours into one of two buffers, and then adds them one by one. It is charged no barrier and no host copy.
   Its scalar instructions for each row, each fetch and each addition are guesses. */
void dgl_ascend_sum(const int64_t *indptr, int64_t first, int64_t stop, int64_t width,
                    int64_t each_row, int64_t each_fetch, int64_t each_add) {
    set_control(1LL << 56), set_mask(0, width);
    for (int64_t row = first; row < stop; row++) {
        int64_t degree = indptr[row + 1] - indptr[row], buffer = row % 2;
        scalar(each_row);
        wait_flag(STORE, VECTOR, buffer);
        vector(11, 1, 13, 64, 0, 0);
        wait_flag(VECTOR, FETCH, buffer);
        for (int64_t k = 0; k < degree; k++) scalar(each_fetch), occupy_dma(FETCH, 4 * width);
        set_flag(FETCH, VECTOR, 0), wait_flag(FETCH, VECTOR, 0);
        for (int64_t k = 0; k < degree; k++) scalar(each_add), vector(10, 2, 14, 64, 1, 0);
        set_flag(VECTOR, FETCH, buffer), set_flag(VECTOR, STORE, 0), wait_flag(VECTOR, STORE, 0);
        occupy_dma(STORE, 4 * width);
        set_flag(STORE, VECTOR, buffer);
    }
}
