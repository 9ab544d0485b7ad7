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

# Puts the stand-in for libcuda first among the libraries. With --interpreter it can run kernels.
need_cuda_model() {
    local folder=$tools/cuda-model
    command -v c++ >/dev/null || apt_install g++ || return
    export LD_LIBRARY_PATH=$folder${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    tests/cuda/model/build "$folder" "$@" || exit
}

layer_ptx() {
    need_ptxas || exit $not_run
    cargo test "${native[@]}" --test assemble -- --ignored --skip later::
}

layer_ptx-later() {
    need_ptxas || exit $not_run
    cargo test "${native[@]}" --test assemble -- --ignored later::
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

# The kernels before Hopper's, executed by the stand-in, on cards with 64, 163 and 99 KiB of shared memory.
layer_ptx-model() {
    need_cuda_model --interpreter || exit $not_run
    export CUDA_MODEL_RUN=1
    CUDA_MODEL_CARD=1660 verify --target sm_75 --quick
    CUDA_MODEL_CARD=A100 verify --target sm_80 --quick
    CUDA_MODEL_CARD=4090 verify --target sm_89 --quick
    CUDA_MODEL_CARD=5090 verify mmasp --skip each/

    # The model must catch a kernel of this schedule after this edit, and say so in these words.
    catches() {
        local said
        said=$(CUDA_MODEL_CARD=A100 CUDA_MODEL_EDIT=$2 \
            anygemm run 64x64x2048 --backend cuda --precision f16 --schedule "$1" --invariant 2>&1) && exit 1
        echo "$said"
        [[ $said == *"$3"* ]]
    }
    # Only a loop's instructions are indented this far.
    catches multistage '/^    +bar.sync/d' 'the result is wrong'
    catches multistage '/^    +cp.async.wait_group/d' 'the result is wrong'
    # The barrier that frees the stage, and a sum that is never cleared.
    catches basic '0,/bar.sync/!{/bar.sync/d}' 'the result is wrong'
    catches basic '0,/mov.f32/{/mov.f32/d}' 'the result is wrong'
    catches basic 's/(st.global[^]+]*)\]/\1+16777216]/' 'outside every live allocation'
    catches basic 's/(ldmatrix[^]+]*)\]/\1+262144]/' 'bytes of shared memory'
    catches basic 's/(ldmatrix[^]+]*)\]/\1+8]/' 'misaligned'
    catches basic 's/xor.b32/nand.b32/' "doesn't know nand.b32"

    # A report lists a product that comes out wrong, and gives it no speed.
    local page
    page=$(CUDA_MODEL_CARD=A100 CUDA_MODEL_EDIT=/bar.sync/d anygemm report --backend cuda --seconds 1) && exit 1
    [[ $page == *'Driver: `NVIDIA'*'- `f16 256x256x256 rcr`: `D['* && $page != *'| f16 256x256x256'* ]]
}
