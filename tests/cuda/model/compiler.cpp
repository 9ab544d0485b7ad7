// What the driver's compiler accepts. With CUDA_MODEL_PTXAS, that ptxas must also assemble the text
// for the card, which holds every instruction against the text's own .version and .target.

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <utility>

#include "model.h"

namespace model {
namespace {

// The CUDA version that brought each PTX version, from the release history in NVIDIA's PTX ISA.
constexpr std::pair<int, int> PTX_OF_CUDA[] = {{12000, 80}, {12010, 81}, {12020, 82}, {12030, 83}, {12040, 84},
                                               {12050, 85}, {12070, 86}, {12080, 87}, {12090, 88}, {13000, 90}};

int newest_ptx() {
    int newest = 0;
    for (auto [cuda, ptx] : PTX_OF_CUDA)
        if (cuda <= driver_version()) newest = ptx;
    return newest;
}

bool assembles(const char* ptxas, const std::string& ptx, bool one_architecture) {
    std::string architecture = std::to_string(current_card().capability) + (one_architecture ? "a" : "");
    std::string output = std::filesystem::temp_directory_path() / "cubin-XXXXXX";
    close(mkstemp(output.data()));
    std::string command = std::string("said=$('") + ptxas + "' -O0 -arch sm_" + architecture + " -o '" + output +
                          "' - 2>&1) || { echo \"$said\" >&2; exit 1; }";
    FILE* input = popen(command.c_str(), "we");
    bool assembled = input && (std::fputs(ptx.c_str(), input), pclose(input) == 0);
    std::filesystem::remove(output);
    return assembled;
}

}  // namespace

std::string edited(const std::string& ptx) {
    if (!setting("CUDA_MODEL_EDIT")) return ptx;
    std::string output = std::filesystem::temp_directory_path() / "ptx-XXXXXX";
    close(mkstemp(output.data()));
    if (FILE* input = popen(("sed -E \"$CUDA_MODEL_EDIT\" > '" + output + "'").c_str(), "we"))
        std::fputs(ptx.c_str(), input), pclose(input);
    std::ifstream file(output);
    std::filesystem::remove(output);
    return {std::istreambuf_iterator<char>(file), {}};
}

Status compile(const std::string& ptx) {
    int major, minor, target;
    char suffix;
    const char* head = std::strstr(ptx.c_str(), "\n.version ");
    if (!head || std::sscanf(head, " .version %d.%d .target sm_%d%c", &major, &minor, &target, &suffix) != 4)
        return invalid_ptx;
    if (10 * major + minor > newest_ptx()) return unsupported_ptx_version;
    // A target such as sm_90a runs on that architecture alone.
    int capability = current_card().capability;
    if (suffix == 'a' ? target != capability : target > capability) return invalid_ptx;
    const char* ptxas = std::getenv("CUDA_MODEL_PTXAS");
    return !ptxas || assembles(ptxas, ptx, suffix == 'a') ? success : invalid_ptx;
}

}  // namespace model
