# The CUDA backend without a card.

need_ptxas() {
    export ANYGEMM_PTXAS_DIR=${ANYGEMM_PTXAS_DIR:-$tools/cuda/nvidia/cu13/bin}
    has_ptxas() { [[ -x $ANYGEMM_PTXAS_DIR/ptxas && -x $ANYGEMM_PTXAS_DIR/nvdisasm ]]; }
    has_ptxas && return
    python3 -m pip --version &>/dev/null || apt_install python3-pip
    python3 -m pip install --quiet --no-deps --upgrade --target "$tools/cuda" \
        nvidia-cuda-nvcc==13.0.88 nvidia-cuda-nvdisasm==13.2.86
    has_ptxas
}

# Puts the stand-in for libcuda first among the libraries.
need_cuda_model() {
    local folder=$tools/cuda-model
    command -v c++ >/dev/null || apt_install g++ || return
    mkdir -p "$folder"
    export LD_LIBRARY_PATH=$folder${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    c++ -std=c++20 -O1 -Wall -Werror -fPIC -shared tests/cuda/model/*.cpp -o "$folder/libcuda.so.1" || exit
    ln -sf libcuda.so.1 "$folder/libcuda.so"
}

layer_ptx() {
    need_ptxas || exit $not_run
    cargo test "${native[@]}" --test assemble -- --ignored
}

# Without a card, a program that can't catch panics falls back, or gets an error if it names CUDA.
layer_no-driver() {
    export CUDA_VISIBLE_DEVICES=
    local options=(--locked --quiet --profile abort -p anygemm --example one_call
        --no-default-features --features cpu,cuda)
    # The build is unoptimised, as a user's first is, and must fit a small machine.
    (ulimit -d $((3 << 20)) && cargo build "${options[@]}")
    local example=(cargo run "${options[@]}")
    "${example[@]}" | grep '^passed over cuda'
    local said status=0
    said=$(ANYGEMM_BACKEND=cuda "${example[@]}" 2>&1) || status=$?
    echo "$said"
    [[ $status == 1 && $said == *Unavailable* ]]
}

# Opening, planning and launching on other cards and drivers than ours, as the stand-in reports them.
layer_drivers() {
    { need_ptxas && need_cuda_model; } || exit $not_run
    local version drivers=(cargo test --quiet "${native[@]}" --test drivers -- --ignored)
    for version in 12000 12010 12020 12030 12040 12080 13000; do
        echo "CUDA $version"
        CUDA_MODEL_VERSION=$version "${drivers[@]}" --skip assembles --skip on_a_card
    done
    for version in 12000 12020 13000; do
        CUDA_MODEL_VERSION=$version CUDA_MODEL_PTXAS=$ANYGEMM_PTXAS_DIR/ptxas "${drivers[@]}" assembles
    done
    # The command sets cudarc to CUDA 12.0. The library alone gets its latest calls, which may be missing.
    CUDA_MODEL_VERSION=12000 CARGO_PROFILE_DEV_OPT_LEVEL=0 cargo test --quiet --locked -p anygemm \
        --no-default-features --features cuda --test drivers -- --ignored --skip assembles --skip on_a_card --skip every_
    CUDA_MODEL_VERSION=11080 anygemm devices | grep 'cuda .*has CUDA 11.8, and anygemm needs 12.0'
    CUDA_MODEL_VERSION=12000 anygemm devices | grep '^\* cuda .*GTX 1660'
}
