// The `shardkeep` command, which inspects checkpoints, manages runs and queries coordinators.
#include <CLI/CLI.hpp>

#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "client/cli/commands.h"
#include "common/base/flag_values.h"
#include "common/base/text.h"

namespace shardkeep::cli {
namespace {

constexpr const char* kRunHelp = "The folder that holds the checkpoints";
constexpr const char* kCheckpointHelp =
    "A checkpoint's folder, a Hugging Face folder, or a safetensors file or index";

// Refuses an empty argument. An unset variable in a script must not widen a command to all jobs or
// all runs.
std::string NotEmpty(const std::string& text) { return text.empty() ? "it is empty" : ""; }

// CLI11 would read the 0100 of step-0100 as octal.
std::string ToDecimal(std::string& text) {
  int64_t number = 0;
  if (!absl::SimpleAtoi(text, &number)) return "it is not a whole number";
  text = std::to_string(number);
  return "";
}

template <typename Value>
CLI::Option* AddTime(CLI::App& command, const char* name, Value& seconds, const char* help) {
  return command.add_option(name, seconds, help)->transform(TimeFlag())->type_name("TIME");
}

template <typename Value>
CLI::Option* AddNumber(CLI::App& command, const char* name, Value& number, const char* help) {
  return command.add_option(name, number, help)
      ->transform(CLI::Validator(ToDecimal, ""))
      ->type_name("N");
}

// Each use of the flag takes exactly one value, so that the flag can come before a positional
// argument.
CLI::Option* AddRepeated(CLI::App& command, const char* name, std::vector<std::string>& values,
                         const std::string& help) {
  return command.add_option(name, values, help + "; may be repeated")->allow_extra_args(false);
}

// The Python package's `shardkeep` command runs the doctor itself, so only the standalone program
// gets here.
ExitCode ReferToPython(const Arguments& /*arguments*/) {
  std::cerr << "shardkeep: the doctor needs PyTorch, and comes with the Python package. Install "
               "that, and run `python -m shardkeep doctor [LOCATION]`\n";
  return kError;
}

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", SHARDKEEP_VERSION);
    app_.footer(
        "Exit codes: 0 success, 1 error, 2 wrong usage, 3 a checkpoint is damaged,\n"
        "4 no coordinator answered, 5 refused, 6 no checkpoint, 7 the checkpoints differ.");
    app_.require_subcommand(1);
    app_.fallthrough();
    app_.add_flag("--json", arguments_.json, "Print JSON instead of text");
    AddConnection();
    AddCheckpointCommands();
    AddRunCommands();
    AddCoordinatorCommands();
    AddNodeCommands();
    group_ = "On a new cluster";
    Add("doctor", ReferToPython, "Check PyTorch, the GPUs, host names and a file system")
        .add_option("LOCATION", arguments_.path, "The folder that is to hold the checkpoints");
  }

  int Run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      if (app_.get_subcommands().empty() && !app_.remaining().empty() &&
          error.get_exit_code() != 0) {
        std::cerr << "shardkeep: there is no command " << Quoted(app_.remaining().front()) << "\n";
      }
      return app_.exit(error) == 0 ? kSuccess : kUsage;
    }
    return runners_.at(app_.get_subcommands().front())(arguments_);
  }

 private:
  using Runner = ExitCode (*)(const Arguments&);

  CLI::App& Add(const char* name, Runner runner, const char* help) {
    CLI::App* command = app_.add_subcommand(name, help)->group(group_)->footer("");
    command->add_flag("--json", arguments_.json, "Print JSON instead of text");
    runners_[command] = runner;
    return *command;
  }

  void AddConnection() {
    const auto add = [&](const char* name, std::string& value, const char* type,
                         const char* variable, const char* help) {
      CLI::Option* option = app_.add_option(name, value, help)->type_name(type)->envname(variable);
      if (std::string_view(type) == "FILE") option->transform(FileFlag());
      // Files of settings often leave a blank or a carriage return at the end of a value. CLI11
      // runs the transform that was added last first, so the value is stripped before FileFlag sees
      // it.
      option->transform(
          [](const std::string& text) { return std::string(absl::StripAsciiWhitespace(text)); });
    };
    TlsOptions& tls = arguments_.tls;
    add("--address", arguments_.address, "HOST:PORT", "SHARDKEEP_ADDRESS", "The coordinator");
    add("--token-file", arguments_.token_file, "FILE", "SHARDKEEP_TOKEN_FILE", "Its token");
    add("--tls-ca", tls.ca_file, "FILE", "SHARDKEEP_TLS_CA", "Use TLS, and trust this authority");
    add("--tls-cert", tls.cert_file, "FILE", "SHARDKEEP_TLS_CERT", "A client certificate");
    add("--tls-key", tls.key_file, "FILE", "SHARDKEEP_TLS_KEY", "Its key");
    add("--tls-server-name", tls.server_name, "NAME", "SHARDKEEP_TLS_SERVER_NAME",
        "The name in the coordinator's certificate, if not the address's host");
  }

  void AddCheckpointCommands() {
    group_ = "On folders and buckets, with no coordinator";
    Add("ls", RunLs, "List a run's checkpoints, the latest last")
        .add_option("RUN", arguments_.path, kRunHelp)
        ->required();

    CLI::App& show = Add("show", RunShow, "Show a checkpoint's tensors and layouts");
    show.add_flag("--boxes", arguments_.boxes, "List every box with the rank that wrote it");
    CLI::App& verify = Add("verify", RunVerify, "Check every checksum of a checkpoint");
    CLI::App& diff =
        Add("diff", RunDiff, "Compare two checkpoints' names, dtypes, shapes and values");
    for (CLI::App* command : {&show, &diff}) {
      AddRepeated(*command, "--prefix", arguments_.prefixes, "Only the keys under this one")
          ->type_name("KEY");
    }
    CLI::App& out =
        Add("export", RunExport, "Write a checkpoint's tensors as Hugging Face safetensors");
    for (CLI::App* command : {&show, &verify, &diff, &out}) {
      command->add_option("CHECKPOINT", arguments_.path, kCheckpointHelp)->required();
    }
    diff.add_option("OTHER", arguments_.other_path, "Another")->required();
    out.add_option("OUT_DIR", arguments_.other_path, "Made if need be")->required();
    AddDiffOptions(diff);
    AddExportOptions(out);
    CLI::App& average =
        Add("average", RunExport, "Export the mean of the weights of several checkpoints");
    average.add_option("CHECKPOINT", arguments_.paths, kCheckpointHelp)->required();
    average.add_option("--out", arguments_.other_path, "The output folder, made if need be")
        ->type_name("OUT_DIR")
        ->required();
    AddExportOptions(average);
    CLI::App& cp = Add("cp", RunCp, "Copy a checkpoint, verified, to a folder or a bucket");
    cp.add_option("SOURCE", arguments_.path, "The checkpoint's folder or URL")->required();
    cp.add_option("DESTINATION", arguments_.other_path, "The copy's folder or URL")->required();
    cp.add_flag("--overwrite", arguments_.overwrite, "Replace another checkpoint that is there");
    AddScore(Add("score", RunScore, "Attach numbers to a checkpoint, for --keep-best to rank by"));
  }

  void AddScore(CLI::App& command) {
    command.add_option("CHECKPOINT", arguments_.path, "Its folder")->required();
    const auto parse = [this](const std::vector<std::string>& pairs) {
      for (const std::string& pair : pairs) {
        const size_t equals = pair.rfind('=');
        if (equals == std::string::npos ||
            !absl::SimpleAtod(pair.substr(equals + 1),
                              &arguments_.scores[pair.substr(0, equals)])) {
          throw CLI::ValidationError("SCORE", Quoted(pair) + " is not a name, '=' and a number");
        }
      }
    };
    command.add_option_function<std::vector<std::string>>("SCORE", parse, "Such as accuracy=0.91")
        ->required();
    command.add_option("--id", arguments_.id, "Fail unless the folder still holds this checkpoint")
        ->type_name("ID")
        ->check(NotEmpty);
  }

  void AddDiffOptions(CLI::App& diff) {
    CompareOptions& options = arguments_.compare_options;
    diff.add_flag("--contents", options.contents, "Also read both, and compare their values");
    diff.add_option("--a-prefix", options.a_prefix,
                    "Only CHECKPOINT's keys under this one, without it in their names")
        ->type_name("KEY");
    diff.add_option("--b-prefix", options.b_prefix, "The same for OTHER")->type_name("KEY");
  }

  void AddExportOptions(CLI::App& out) {
    ExportOptions& exported = arguments_.export_options;
    out.add_option("--prefix", exported.prefix,
                   "Only the tensors under this key, without it in their names")
        ->type_name("KEY");
    AddRepeated(out, "--exclude", exported.exclude, "Leave out the tensors under this key")
        ->type_name("KEY");
    AddRepeated(out, "--strip", exported.strip, "Take this part out of every name, at any depth")
        ->type_name("PART");
    out.add_flag("--verbatim", exported.verbatim,
                 "Keep wrappers' name parts, such as _orig_mod, and torchtitan's optimizer");
    out.add_option("--adapter", exported.adapter,
                   "Only this PEFT adapter, such as default, in PEFT's own format")
        ->type_name("NAME")
        ->check(NotEmpty);
    const std::map<std::string, std::string> short_names = {
        {"fp64", "float64"}, {"fp32", "float32"}, {"fp16", "float16"}, {"bf16", "bfloat16"}};
    out.add_option_function<std::string>(
           "--dtype", [&](const std::string& name) { exported.dtype = DTypeFromName(name); },
           "Cast floating-point tensors to this")
        ->transform(CLI::IsMember({"float64", "float32", "float16", "bfloat16"}))
        ->transform(CLI::Transformer(short_names).description(""));
    out.add_option("--max-file-size", exported.max_file_bytes,
                   "Such as 500MB, 1.5GB or 2GiB; by default 5GB")
        ->transform(SizeFlag())
        ->type_name("SIZE");
  }

  void AddRunCommands() {
    group_ = "On folders and buckets, or through the coordinator if its address is set";
    CLI::App& latest =
        Add("latest", RunLatest, "Print the checkpoint that a job would resume from");
    latest.add_flag("--clean", arguments_.clean,
                    "Pass over checkpoints whose tensors have turned to NaN or infinity");
    CLI::App& wait = Add("wait", RunWait, "Wait for a run's next commit, and print its path");
    AddNumber(wait, "--after", arguments_.after,
              "Take the lowest step above this, even if it is there already");
    AddTime(wait, "--timeout", arguments_.timeout_seconds, "Give up after this long");
    CLI::App& retention =
        Add("retention", RunRetention, "Show what a run keeps, or replace its rules");
    AddRules(retention);
    CLI::App& pin = Add("pin", RunPin, "Keep checkpoints from being removed or saved over");
    CLI::App& unpin = Add("unpin", RunUnpin, "Undo that");
    CLI::App& rm = Add("rm", RunRm, "Remove checkpoints");
    CLI::App& gc = Add("gc", RunGc, "Apply a run's retention, and remove what failed saves left");
    AddTime(gc, "--min-age", arguments_.min_age_seconds,
            "Spare leftovers that changed since; by default 1h");
    for (CLI::App* command : {&latest, &wait, &retention, &gc}) {
      command->add_option("RUN", arguments_.path, kRunHelp)->required();
    }
    for (CLI::App* command : {&pin, &unpin, &rm}) {
      command->add_option("CHECKPOINT", arguments_.paths, "Their folders")->required();
    }
    for (CLI::App* command : {&rm, &gc}) {
      command->add_flag("-n,--dry-run", arguments_.dry_run, "Only say what would be removed");
    }
  }

  void AddRules(CLI::App& command) {
    CLI::Option* all = command.add_flag("--keep-all")->description("Drop all rules");
    const std::vector<CLI::Option*> counts = {
        AddNumber(command, "--keep-last", rules_.keep_last, "The N highest steps"),
        AddNumber(command, "--keep-every", rules_.keep_every, "The steps that are multiples of N"),
        AddNumber(command, "--keep-best", rules_.keep_best,
                  "The N with the lowest value of the metric")};
    for (CLI::Option* count : counts)
      count->check(CLI::Range(1U, UINT32_MAX).description(""))->excludes(all);
    CLI::Option* metric =
        command.add_option("--metric", rules_.metric, "As the job names it when it saves")
            ->type_name("NAME")
            ->needs(counts.back());
    counts.back()->needs(metric);
    command.add_flag("--maximize", rules_.maximize, "The best value is the highest")->needs(metric);
    command.callback([this, all] {
      if (all->count() > 0 || rules_.keep_last > 0 || rules_.keep_every > 0 ||
          rules_.keep_best > 0) {
        arguments_.retention = rules_;
      }
    });
  }

  void AddCoordinatorCommands() {
    group_ = "Through the coordinator";
    CLI::App& status = Add("status", RunStatus, "Show jobs, and the ranks that hold them up");
    CLI::Option* watch = status.add_flag("-w,--watch", arguments_.watch, "Keep showing it");
    AddTime(status, "--interval", arguments_.interval_seconds, "Between updates; by default 1s")
        ->needs(watch);
    CLI::App& history =
        Add("history", RunHistory, "List past attempts, with timings and causes of failure");
    AddNumber(history, "--limit", arguments_.limit, "How many; by default 20")
        ->check(CLI::Range(1U, UINT32_MAX).description(""));
    for (CLI::App* command : {&status, &history}) {
      command
          ->add_option("RUN", arguments_.path, "Only this run; also finds its private coordinator")
          ->check(NotEmpty);
      command->add_option("--job", arguments_.job, "Only this job")
          ->type_name("NAME")
          ->check(NotEmpty);
    }
    CLI::App& abort = Add("abort", RunAbort, "Fail a job's attempts in flight, on all ranks");
    abort.add_option("--reason", arguments_.reason, "For the ranks' error and the history");
    CLI::App& save =
        Add("request-save", RunRequestSave, "Make a job's should_save true at a step soon to come");
    for (CLI::App* command : {&abort, &save}) {
      command->add_option("JOB", arguments_.job, "As `status` names it")->required();
    }
    Add("scan", RunScan, "Bring the catalog up to date with the storage")
        .add_option("FOLDER", arguments_.path, "By default all of the coordinator's roots")
        ->check(NotEmpty);
  }

  void AddNodeCommands() {
    group_ = "On this node's folder of the memory tier";
    CLI::App& copies =
        Add("copies", RunCopies, "List the checkpoints that this node holds, with their levels");
    CLI::App& sweep = Add("sweep", RunSweep, "Remove the copies that no job has used for a while");
    AddTime(sweep, "--min-age", arguments_.min_age_seconds,
            "Spare copies that changed since; by default 24h");
    sweep.add_flag("-n,--dry-run", arguments_.dry_run, "Only say what would be removed");
    for (CLI::App* command : {&copies, &sweep}) {
      command->add_option("FOLDER", arguments_.path, "What the job gives as `local`")->required();
    }
  }

  CLI::App app_{"Looks after Shardkeep checkpoints and the jobs that save them.", "shardkeep"};
  Arguments arguments_;
  Retention rules_;
  std::string group_;
  std::map<const CLI::App*, Runner> runners_;
};

}  // namespace
}  // namespace shardkeep::cli

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  return shardkeep::cli::CommandLine().Run(argc, argv);
}
