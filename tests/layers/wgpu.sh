# The WGSL kernels on software Vulkan.

layer_vulkan() {
    need_vulkan || exit $not_run
    # Mesa takes minutes to compile every kernel. The minimal device runs the quick cases, and this
    # one the named cases, and those that use its own features or need several bindings.
    # No buffer here has 4 GiB, and the minimal device has no f64.
    EXCUSED=1 verify --backend wgpu hard/ --skip fused/ --skip range/ --skip invariant/ --skip gated/ --skip routed/
    verify --backend wgpu --quick range/
    verify --backend wgpu --quick --precision f16 --skip hard/
    verify --backend wgpu hard/fused/ --quick --precision f16
    verify --backend wgpu fused/ past-one-binding
    verify --backend wgpu routed/hard/gated-bf16/
    EXCUSED=1 verify --backend wgpu --minimal --quick
    # This makes Mesa's subgroups 4 wide, and not 8.
    LP_NATIVE_VECTOR_WIDTH=128 verify --backend wgpu --precision f32 vector --skip each/
    LP_NATIVE_VECTOR_WIDTH=128 verify --backend wgpu subgroup-widths
    for example in wgpu_device wgpu_encoder wgpu_export; do
        program examples/$example >/dev/null
    done
}

layer_vulkan-long() {
    need_vulkan || exit $not_run
    EXCUSED=2 verify --backend wgpu
    ANYGEMM_BACKEND=wgpu cargo test "${native[@]}" --test endurance -- --ignored --nocapture
}

layer_matrices() {
    need_vulkan && need_new_vulkan || exit $not_run
    cargo test "${native[@]}" --test wgpu -- --ignored
    verify --backend wgpu --quick -- -coop-
    # This compiler folds more than the older one does.
    verify --backend wgpu f64-rounds-once
    verify --backend wgpu encodings
    verify --backend wgpu large-scales-past-k
    # With waves of 4, it lists cooperative matrices that it can't give. Opening says nothing of that.
    local said
    said=$(LP_NATIVE_VECTOR_WIDTH=128 anygemm run 8x8x8 --backend wgpu --precision f16 2>&1)
    [[ $said != *panicked* ]]
}

# The runner's own tests, and an example, with wgpu 30 in place of 31.
layer_wgpu-30() {
    { need_vulkan && need_new_vulkan; } || exit $not_run
    local only=(--locked -p anygemm -p anygemm-wgpu -p anygemm-conformance --no-default-features --features wgpu-30)
    export CARGO_PROFILE_DEV_OPT_LEVEL=0
    cargo test "${only[@]}" --test runner
    cargo test "${only[@]}" --test wgpu -- --include-ignored every_type wave_size
    cargo build --quiet "${only[@]}" --example wgpu30_device
    "$built/examples/wgpu30_device"
}
