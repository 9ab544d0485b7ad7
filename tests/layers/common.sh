# Tools and builds that several layers share.

# Runs a package manager, once no other layer is running one.
in_turn() {
    mkdir -p "$tools" && flock "$tools/lock" "$@"
}

apt_install() {
    local as_root=()
    ((EUID == 0)) || as_root=(sudo)
    command -v apt-get >/dev/null &&
        in_turn "${as_root[@]}" apt-get update -qq &&
        in_turn "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
}

# conda_install PREFIX PACKAGE...
conda_install() {
    in_turn micromamba create --quiet --yes --channel conda-forge --prefix "$@"
}

need_component() {
    cargo "$1" --version &>/dev/null || rustup component add "$2"
}

# Points Vulkan at Mesa's software driver.
need_vulkan() {
    local manifests='/usr/share/vulkan/icd.d/lvp_icd*.json'
    compgen -G "$manifests" >/dev/null || apt_install mesa-vulkan-drivers libvulkan1
    VK_ICD_FILENAMES=$(compgen -G "$manifests" | paste -sd:) && export VK_ICD_FILENAMES
}

# Points Vulkan at a Mesa that is new enough to have cooperative matrices.
need_new_vulkan() {
    local mesa=${ANYGEMM_MESA_DIR:-$tools/mesa}
    local manifests="$mesa/share/vulkan/icd.d/lvp_icd*.json"
    compgen -G "$manifests" >/dev/null ||
        conda_install "$mesa" mesa-lavapipe=26.2.3
    VK_ICD_FILENAMES=$(compgen -G "$manifests") && export VK_ICD_FILENAMES
}

# The standard libraries of these targets: rustup's, or else a whole toolchain from conda-forge.
need_targets() {
    local rust=$tools/cross packages=("${@/#/rust-std-}")
    if [[ ! -x $rust/bin/cargo ]]; then
        rustup target add "$@" &>/dev/null && return
        conda_install "$rust" \
            rust=1.96.0 "${packages[@]/%/=1.96.0}" || return
    fi
    PATH=$rust/bin:$PATH
}

# Another choice of packages would build the dependencies again, with other features.
native=(--locked --workspace --exclude anygemm-web --exclude anygemm-wasm)
built=${CARGO_TARGET_DIR:-target}/debug

build() {
    cargo build --quiet "${native[@]}" --all-targets
}

# Runs a program or an example.
program() {
    build
    "$built/$1" "${@:2}"
}

anygemm() {
    program anygemm "$@"
}

# `anygemm verify`, which must leave out exactly $EXCUSED cases, or else none.
verify() {
    local said status=0
    said=$(anygemm verify "$@") || status=$?
    echo "$said"
    ((status == 0)) && [[ $said == *", ${EXCUSED:-0} not run ("* ]]
}
