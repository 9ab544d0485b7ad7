// A column of packed weights, at one chunk of k.

template <u32 OPERAND>
struct Column {
    const Arguments& args;
    const Site& site;
    u32 column, chunk;
    bool is_up;

    DEVICE Column(const Arguments& args, const Site& site, u32 row, u32 k)
        : args(args), site(site), column(row_of<OPERAND, 1>(site, row)), chunk(k / CHUNK), is_up(of_up<OPERAND>(row)) {}

    // A row of a plane has fewer than 2^32 words, so one multiplication finds it.
    DEVICE const char* start_of(const Matrix& plane, u32 row) const {
        return address(plane, site, 0, 0) + u64(4 * row) * u32(plane.row_stride >> 2);
    }

    DEVICE const char* vector(u32 line) const {
        line += chunk * LINES_PER_CHUNK;
        return (is_up ? start_of(args.up_codes, line) : start_of(args.codes, line)) + column * u64(VECTOR_BYTES);
    }

    DEVICE const char* record() const {
        return (is_up ? start_of(args.up_records, chunk) : start_of(args.records, chunk)) + column * u64(RECORD_BYTES);
    }

    DEVICE const char* factor(const Matrix& factors) const {
        return address(factors, site, OPERAND == 0 ? column : 0, OPERAND == 0 ? 0 : column);
    }
};
