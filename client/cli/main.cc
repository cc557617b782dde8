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
  CLI::App* out =
      app.add_subcommand("export", "Write a checkpoint's tensors as Hugging Face safetensors");
  shardkeep::ExportOptions& exported = arguments.export_options;
  out->add_option("--prefix", exported.prefix,
                  "Only the tensors under this key, without it in their names")
      ->type_name("KEY");
  std::string dtype;
  const std::map<std::string, std::string> short_names = {
      {"fp64", "float64"}, {"fp32", "float32"}, {"fp16", "float16"}, {"bf16", "bfloat16"}};
  out->add_option("--dtype", dtype, "Cast floating-point tensors to this")
      ->transform(CLI::IsMember({"float64", "float32", "float16", "bfloat16"}))
      ->transform(CLI::Transformer(short_names).description(""));
  out->add_option("--max-file-size", exported.max_file_bytes,
                  "Such as 500MB or 2GiB; by default 5GB")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      ->type_name("SIZE");
  for (CLI::App* command : {show, verify, out}) {
    command
        ->add_option("CHECKPOINT", arguments.path,
                     "A checkpoint's folder, a safetensors file or a Hugging Face folder")
        ->required();
  }
  out->add_option("OUT_DIR", arguments.out, "Made if need be")->required();
  for (CLI::App* command : {ls, show, verify, out}) {
    command->add_flag("--json", arguments.json, "Print JSON instead of text");
  }

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? cli::kSuccess : cli::kUsage;
  }
  exported.dtype = shardkeep::DTypeFromName(dtype);
  if (*out) return cli::RunExport(arguments);
  if (*ls) return cli::RunLs(arguments);
  return *show ? cli::RunShow(arguments) : cli::RunVerify(arguments);
}
