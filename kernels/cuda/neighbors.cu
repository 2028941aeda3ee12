// Exact nearest neighbours by brute force: a tile of distances, then the smallest of each row.
//
// Differences are taken directly and in float64, so offsets and outliers cost no accuracy.

constexpr int QUERIES_PER_THREAD = 8;
constexpr int MANHATTAN = 1, EUCLIDEAN = 2;  // any other norm is Chebyshev's
constexpr int NO_ROW = 0x7fffffff;
constexpr double FARTHEST = 1.7976931348623157e308;

// A thread measures one training row against QUERIES_PER_THREAD queries, so that each value it
// loads is used several times. Blocks cover the training rows first, then the next queries.
//
// train: (columns, n_train), transposed so that a warp reads adjacent values
// queries: (n_queries, columns)
// out: (n_queries, n_train); Euclidean distances are left squared
extern "C" __global__ void distances(const double* train, const double* queries, int n_train,
                                     int n_queries, int columns, int norm, double* out) {
    const int blocks_across = (n_train + blockDim.x - 1) / blockDim.x;
    const int row = (blockIdx.x % blocks_across) * blockDim.x + threadIdx.x;
    const int first = (blockIdx.x / blocks_across) * QUERIES_PER_THREAD;
    if (row >= n_train) return;

    double totals[QUERIES_PER_THREAD] = {};
    for (int c = 0; c < columns; ++c) {
        const double value = train[(long long)c * n_train + row];
#pragma unroll
        for (int q = 0; q < QUERIES_PER_THREAD; ++q) {
            const long long query = first + q < n_queries ? first + q : first;
            const double gap = fabs(queries[query * columns + c] - value);
            if (norm == EUCLIDEAN) totals[q] += gap * gap;
            else if (norm == MANHATTAN) totals[q] += gap;
            else totals[q] = fmax(totals[q], gap);
        }
    }
#pragma unroll
    for (int q = 0; q < QUERIES_PER_THREAD; ++q)
        if (first + q < n_queries) out[(long long)(first + q) * n_train + row] = totals[q];
}

struct Neighbor {
    double distance;
    int row;
};

__device__ bool before(Neighbor a, Neighbor b) {
    return a.distance < b.distance || (a.distance == b.distance && a.row < b.row);
}

// The nearest of the rows first, first + step, ... that comes after `taken`.
__device__ Neighbor next_nearest(const double* line, int n_train, long long first, long long step,
                                 Neighbor taken) {
    Neighbor best = {FARTHEST, NO_ROW};
    for (long long row = first; row < n_train; row += step) {
        const Neighbor other = {line[row], (int)row};
        if (before(taken, other) && before(other, best)) best = other;
    }
    return best;
}

// Every thread of the block gets the nearest of their values.
__device__ Neighbor block_nearest(Neighbor best, Neighbor* of_warp) {
    for (int lanes = 16; lanes > 0; lanes /= 2) {
        const Neighbor other = {__shfl_down_sync(0xffffffffu, best.distance, lanes),
                                __shfl_down_sync(0xffffffffu, best.row, lanes)};
        if (before(other, best)) best = other;
    }
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = best;
    __syncthreads();
    for (int warp = 0; warp < blockDim.x / 32; ++warp)
        if (before(of_warp[warp], best)) best = of_warp[warp];
    __syncthreads();  // the next call writes `of_warp` again
    return best;
}

// One block per query. Thread t holds the nearest row left among t, t + blockDim.x, ...
// Each round takes the nearest of those, and the whole block finds that thread a new one.
//
// tile: (n_queries, n_train), finite
// nearest, rows: (n_queries, count), written in order of distance; count <= n_train
extern "C" __global__ void select_nearest(const double* tile, int n_train, int count,
                                          double* nearest, long long* rows) {
    __shared__ Neighbor of_warp[32];
    const long long query = blockIdx.x, threads = blockDim.x;
    const double* line = tile + query * n_train;

    Neighbor own = next_nearest(line, n_train, threadIdx.x, threads, {-1.0, 0});
    for (int rank = 0; rank < count; ++rank) {
        const Neighbor taken = block_nearest(own, of_warp);
        const int owner = taken.row % blockDim.x;
        const Neighbor next = block_nearest(
            next_nearest(line, n_train, owner + threadIdx.x * threads, threads * threads, taken),
            of_warp);
        if (threadIdx.x == owner) {
            nearest[query * count + rank] = taken.distance;
            rows[query * count + rank] = taken.row;
            own = next;
        }
    }
}
