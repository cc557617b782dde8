// shardkeep: looks at checkpoints.
#include <CLI/CLI.hpp>

#include "client/cli/commands.h"

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  namespace cli = shardkeep::cli;
  CLI::App app("Looks at Shardkeep checkpoints. No coordinator is needed.", "shardkeep");
  app.set_version_flag("--version", SHARDKEEP_VERSION);
  app.footer("Exit codes: 0 success, 1 error, 2 wrong usage, 3 a checkpoint is damaged.");
  app.require_subcommand(1);
  app.fallthrough();
  cli::Arguments arguments;
  app.add_flag("--json", arguments.json, "Print JSON instead of text");

  CLI::App* ls = app.add_subcommand("ls", "List a run's checkpoints, the latest last");
  ls->add_option("RUN", arguments.path, "The folder that holds the checkpoints")->required();

  CLI::App* show = app.add_subcommand("show", "Show a checkpoint's tensors and layouts");
  show->add_option("--prefix", arguments.prefixes, "Only the keys under this one; may be repeated")
      ->type_name("KEY")
      ->allow_extra_args(false);
  show->add_flag("--boxes", arguments.boxes, "List every box with the rank that wrote it");

  CLI::App* verify = app.add_subcommand("verify", "Check every checksum of a checkpoint");
  for (CLI::App* command : {show, verify}) {
    command
        ->add_option("CHECKPOINT", arguments.path,
                     "A checkpoint's folder, a safetensors file or a Hugging Face folder")
        ->required();
  }
  for (CLI::App* command : {ls, show, verify}) {
    command->add_flag("--json", arguments.json, "Print JSON instead of text");
  }

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? cli::kSuccess : cli::kUsage;
  }
  if (*ls) return cli::RunLs(arguments);
  return *show ? cli::RunShow(arguments) : cli::RunVerify(arguments);
}
