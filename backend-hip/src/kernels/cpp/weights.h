// A column of packed weights, at one chunk of k.

template <u32 OPERAND>
struct Column {
    const Arguments& args;
    const Site& site;
    u32 column, chunk;

    DEVICE Column(const Arguments& args, const Site& site, u32 row, u32 k)
        : args(args), site(site), column(site.origin[OPERAND] + row), chunk(k / CHUNK) {}

    DEVICE bool exists() const { return column < site.end[OPERAND]; }

    DEVICE const char* vector(u32 line) const {
        return address(args.codes, site, chunk * LINES_PER_CHUNK + line, 0) + column * u64(VECTOR_BYTES);
    }

    DEVICE const char* record() const {
        return address(args.records, site, chunk, 0) + column * u64(RECORD_BYTES);
    }

    DEVICE const char* factor(const Matrix& factors) const {
        return address(factors, site, OPERAND == 0 ? column : 0, OPERAND == 0 ? 0 : column);
    }
};
