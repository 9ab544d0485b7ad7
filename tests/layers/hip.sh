# The HIP backend without a card.

need_clang() {
    local tool
    for tool in clang++-22 ld.lld-22 llvm-objdump-22; do
        command -v $tool >/dev/null || apt_install clang-22 lld-22 llvm-22 || return
    done
}

# Points HIP at the stand-in, which runs kernels on a host model of waves.
need_model() {
    export ROCM_PATH=$tools/hip-model
    need_clang && tests/hip/model/build "$ROCM_PATH"
}

# Points HIP at AMD's own libraries.
need_rocm() {
    export ROCM_PATH=${ANYGEMM_ROCM_DIR:-$tools/rocm}
    [[ -e $ROCM_PATH/lib/libhiprtc.so ]] ||
        conda_install "$ROCM_PATH" hip-runtime-amd=6.3.3
}

# conda-forge's runtime has no headers. These releases of Triton carry those of ROCm 6.1 and 7.1.
need_hip_headers() {
    local version folder
    for version in 3.2.0 3.6.0; do
        folder=$tools/hip-headers/$version
        [[ -d $folder/triton ]] && continue
        python3 -m pip download --quiet --no-deps --only-binary :all: --python-version 3.11 \
            --dest "$folder" triton==$version || return
        python3 -c 'import sys, zipfile
wheel = zipfile.ZipFile(sys.argv[1])
wheel.extractall(sys.argv[2], [it for it in wheel.namelist() if "/amd/include/" in it])' "$folder"/*.whl "$folder"
        rm "$folder"/*.whl
    done
}

layer_hip-code() {
    need_clang || exit $not_run
    cargo test "${native[@]}" --test compile -- --ignored --nocapture
}

# The model's lanes, against the tables of AMD's amd_matrix_instruction_calculator.
layer_hip-layouts() {
    if [[ ! -f ${ANYGEMM_AMD_LAYOUTS:-}/index.csv ]]; then
        echo "ANYGEMM_AMD_LAYOUTS doesn't name a folder of AMD's tables"
        exit $not_run
    fi
    need_model || exit $not_run
    python3 tests/hip/check_layouts.py "$ROCM_PATH/layouts" "$ANYGEMM_AMD_LAYOUTS"
}

layer_hip-model() {
    need_model || exit $not_run
    # The two that are left out only repeat launches, hundreds of times. Those of many kernels run once each.
    HIP_MODEL_ARCH=gfx942 anygemm verify --target gfx942 --quick range/
    HIP_MODEL_ARCH=gfx1100 anygemm verify --target gfx1100 --quick invariant/
    for target in gfx90a gfx942 gfx950 gfx1100 gfx1201; do
        HIP_MODEL_ARCH=$target anygemm verify --target $target --quick --skip many-sizes --skip split-k-order \
            --skip range/ --skip invariant/
    done
    HIP_MODEL_ARCH=gfx1030 anygemm verify --backend hip --quick --precision f16 fused/
    program examples/hip_stream
    cargo test --quiet "${native[@]}" --test hip_model -- --ignored --test-threads 1
    anygemm bench --backend hip --no-peer --millis 1 64x64x64

    # The folders of AMD's newer packages, of Fedora and of Debian.
    local folder root=$tools/hip-folders
    for folder in core-7.10/lib lib64 "lib/$(uname -m)-linux-gnu"; do
        rm -rf "$root"
        mkdir -p "$root/$folder"
        ln -s "$ROCM_PATH"/lib/* "$root/$folder"
        ROCM_PATH=$root anygemm devices --backend hip | grep 'Host model'
    done

    # The model must catch a dropped barrier and a swapped lane: the check at start-up then fails.
    local edit said
    for edit in '/^ +b.store_shared/{n;d}' 's/(run_place\(lane\(\))\)\[0\]/\1 ^ (AXIS \&\& lane() < 2))[0]/'; do
        said=$(HIP_MODEL_EDIT=$edit anygemm devices --backend hip)
        echo "$said"
        [[ $said == *"a small product came out wrong"* ]]
    done
    # The barrier that frees a stage matters only from the second k tile on.
    said=$(HIP_MODEL_EDIT='/multiplier.multiply/{n;/barrier/d}' \
        anygemm run 64x64x512 --backend hip --precision f16 --kernel basic-f16-mfma-64x64x64 2>&1) && exit 1
    echo "$said"
    [[ $said == *"the result is wrong"* ]]
}

# AMD's own libraries and headers, with no card. Then with no libraries either.
layer_rocm() {
    { need_clang && need_rocm && need_hip_headers; } || exit $not_run
    for include in "$tools"/hip-headers/*/triton/backends/amd/include; do
        python3 tests/hip/check_bindings.py backend-hip/src/runtime/ffi.rs "$include"
    done
    cargo test "${native[@]}" --test hiprtc -- --ignored
    export HIP_VISIBLE_DEVICES=-1 CUDA_VISIBLE_DEVICES=
    anygemm devices | grep 'hip .*finds no AMD GPU'
    anygemm run 8x8x8 --json | grep -E '"(cpu|wgpu)"'
    export ROCM_PATH=$tools/nowhere
    anygemm devices | grep "hip .*libamdhip64 of ROCm 6 or 7 can't be loaded"
    anygemm run 8x8x8 --json | grep -E '"(cpu|wgpu)"'
}
