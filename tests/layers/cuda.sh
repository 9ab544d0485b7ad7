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

layer_ptx() {
    need_ptxas || exit $not_run
    cargo test "${native[@]}" --test assemble -- --ignored
}

# Without a card, a program that can't catch panics falls back, or gets an error if it names CUDA.
layer_no-driver() {
    export CUDA_VISIBLE_DEVICES=
    local example=(cargo run --locked --quiet --profile abort -p anygemm --example one_call
        --no-default-features --features cpu,cuda)
    "${example[@]}" | grep '^passed over cuda'
    local said status=0
    said=$(ANYGEMM_BACKEND=cuda "${example[@]}" 2>&1) || status=$?
    echo "$said"
    [[ $status == 1 && $said == *Unavailable* ]]
}
