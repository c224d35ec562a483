// adm-run: samples from a GGUF model through the C API alone.
#include <chrono>
#include <cstdlib>
#include <iostream>

#include "base/platform.h"
#include "output.h"
#include "terminal.h"

namespace adm_run {
namespace {

std::string variable(const char* name) {
    const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): no thread runs yet
    return value != nullptr ? value : "";
}

void refuse_mpi() {
    // The shell of `srun --pty` hands its count down to each command typed there.
    const bool is_of_shell = !variable("SLURM_PTY_PORT").empty() &&
                             variable("PMI_SIZE") == variable("SLURM_STEP_NUM_TASKS") &&
                             variable("MPI_LOCALNRANKS").empty();
    const bool is_of_torchrun = !variable("RANK").empty() && variable("WORLD_SIZE") != "1";
    for (const std::string& ranks :
         {variable("ADM_RANKS"), is_of_torchrun ? variable("WORLD_SIZE") : "",
          variable("OMPI_COMM_WORLD_SIZE"), is_of_shell ? "" : variable("PMI_SIZE")}) {
        if (ranks == "1") return;
        if (ranks.empty()) continue;
        throw std::runtime_error(
            "under mpiexec or torchrun each adm-run would do the same work; use `mpiexec adm "
            "sample`, "
            "or set ADM_RANKS=1 if this command is meant to run on its own");
    }
}

void run(const Arguments& arguments) {
    std::cout << arguments.text;
    if (!arguments.text.empty()) return;
    refuse_mpi();
    const auto sample = names_folder(arguments.output) ? sample_folder : sample_grid;
    const Job job(arguments);
    const auto started = std::chrono::steady_clock::now();
    sample(job, arguments);
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - started;
    if (!arguments.has("--quiet")) job.summarise(taken.count());
}

}  // namespace
}  // namespace adm_run

int main(int argc, char** argv) {
    using adm_run::say;
    adm_run::catch_signals();
    try {
        const std::vector<std::string> words = adm::platform::start_command(argc, argv);
        adm_run::run(adm_run::Arguments(words));
        return 0;
    } catch (const adm_run::UsageError& error) {
        say(std::string("error: ") + error.what() + "; --help lists the options");
        return 2;
    } catch (const std::exception& error) {
        const int signal = adm_run::caught_signal();
        say(signal != 0 ? "interrupted" : std::string("error: ") + error.what());
        return signal != 0 ? 128 + signal : 1;
    }
}
