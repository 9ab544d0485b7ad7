// Quantises a matrix to bytes, with a scale and a sum for each group of a row. A thread writes one word.

// Folds the words of the group's threads, which pass them through the `nth` half of shared memory.
template <class T, class Fold>
DEVICE T over_group(u32 nth, T own, Fold fold) {
    constexpr u32 WIDTH = 4;
    char* words = smem + nth * THREADS * sizeof(T);
    store(words + thread() * sizeof(T), own);
    barrier();
    T all = 0;
    UNROLL for (u32 lane = 0; lane < LANES; lane += WIDTH) {
        const auto others = load<Array<T, WIDTH>>(words + (thread() / LANES * LANES + lane) * sizeof(T));
        UNROLL for (u32 i = 0; i < WIDTH; i++) all = fold(all, others[i]);
    }
    return all;
}

struct Greater { DEVICE u32 operator()(u32 x, u32 y) const { return x < y ? y : x; } };
struct Plus { DEVICE f32 operator()(f32 x, f32 y) const { return x + y; } };

DEVICE void run(const Arguments& args) {
    const bool is_second = block() >= args.first_blocks;
    const Copy& copy = args.copies[is_second];
    const u32 index = (is_second ? block() - args.first_blocks : block()) * THREADS + thread();
    const auto [own_line, position] = word_place(index, copy.cols).at;
    // Spare threads repeat the last row, and elements past its end the last element, so no load stands under a branch.
    const u32 line = min(own_line, copy.outer * copy.inner * copy.rows - 1);
    const u32 matrix = line / copy.rows, row = line % copy.rows;
    const Pair batch = {matrix / copy.inner, matrix % copy.inner};
    const char* from = copy.from.address + batch_offset(copy.from, batch) + row * copy.from.row_stride;
    char* to = copy.to.address + batch_offset(copy.to, batch) + row * copy.to.row_stride;

    f32 elements[PACK];
    u32 largest = 0;
    UNROLL for (u32 i = 0; i < PACK; i++) {
        const u32 col = k_at(position + i)[0];
        const f32 element = widen(load<From>(from + min(col, copy.cols - 1) * copy.from.col_stride));
        elements[i] = col < copy.cols ? element : 0;
        largest = Greater()(largest, magnitude(cast<u32>(elements[i]))[0]);
    }
    const f32 peak = cast<f32>(peak_of(over_group(0, largest, Greater()))[0]);

    Array<To, PACK> bytes;
    f32 sum = 0;
    UNROLL for (u32 i = 0; i < PACK; i++) {
        bytes[i] = convert<To>(elements[i] * (TOP / peak));
        sum += widen(bytes[i]);
    }
    sum = over_group(1, sum, Plus());

    if (own_line != line) return;
    if (position < written(copy.cols)[0]) store(to + position, bytes);
    const f32 scale = peak * (1 / TOP);
    if (index % LANES == 0) store((char*)(copy.scales + u64(index / LANES) * ENTRIES), Array<f32, ENTRIES>{scale, scale * sum});
}
