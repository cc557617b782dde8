#include "common/store/s3/aws_settings.h"

#include <aws/sdkutils/aws_profile.h>

#include <cstdlib>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/store/s3/aws_runtime.h"
#include "common/store/s3/service.h"

namespace shardkeep {
namespace {

using Profiles = AwsPointer<aws_profile_collection, aws_profile_collection_release>;

AwsString ToAwsString(const std::string& text) {
  return AwsString(aws_string_new_from_c_str(AwsAllocator(), text.c_str()));
}

Profiles ReadProfiles() {
  const auto read = [](aws_string* path, aws_profile_source_type kind) {
    const AwsString owned(path);
    return Profiles(owned ? aws_profile_collection_new_from_file(AwsAllocator(), path, kind)
                          : nullptr);
  };
  const Profiles config = read(aws_get_config_file_path(AwsAllocator(), nullptr), AWS_PST_CONFIG);
  const Profiles credentials =
      read(aws_get_credentials_file_path(AwsAllocator(), nullptr), AWS_PST_CREDENTIALS);
  return Profiles(
      aws_profile_collection_new_from_merge(AwsAllocator(), config.get(), credentials.get()));
}

// Returns a section's property, or one of the properties that are nested in it.
std::string PropertyOf(const aws_profile* section, const char* name, const char* nested = nullptr) {
  const aws_profile_property* property =
      section != nullptr ? aws_profile_get_property(section, ToAwsString(name).get()) : nullptr;
  if (property == nullptr) return "";
  const aws_string* value =
      nested != nullptr ? aws_profile_property_get_sub_property(property, ToAwsString(nested).get())
                        : aws_profile_property_get_value(property);
  return value != nullptr ? aws_string_c_str(value) : "";
}

std::string FirstGiven(std::initializer_list<std::string> values) {
  const auto* found = absl::c_find_if(values, [](const std::string& one) { return !one.empty(); });
  return found != values.end() ? *found : "";
}

}  // namespace

std::string Setting(const char* name) {
  const char* value = std::getenv(name);
  return std::string(absl::StripAsciiWhitespace(value != nullptr ? value : ""));
}

bool IsRegionName(absl::string_view text) {
  return !text.empty() && absl::c_all_of(text, [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_';
  });
}

absl::StatusOr<AwsSettings> AwsSettings::Read() {
  const Profiles profiles = ReadProfiles();
  const auto section = [&](aws_profile_section_type kind, const std::string& name) {
    return profiles
               ? aws_profile_collection_get_section(profiles.get(), kind, ToAwsString(name).get())
               : nullptr;
  };
  AwsSettings settings;
  const std::string named = FirstGiven({Setting("AWS_PROFILE"), Setting("AWS_DEFAULT_PROFILE")});
  settings.profile = FirstGiven({named, "default"});
  const aws_profile* profile = section(AWS_PROFILE_SECTION_TYPE_PROFILE, settings.profile);
  if (profile == nullptr && settings.profile != "default") {
    return Invalid("the AWS profile ", Quoted(named), " is in neither the config file nor the ",
                   "credentials file");
  }
  const aws_profile* services =
      section(AWS_PROFILE_SECTION_TYPE_SERVICES, PropertyOf(profile, "services"));
  const std::string url =
      FirstGiven({Setting("AWS_ENDPOINT_URL_S3"), Setting("AWS_ENDPOINT_URL"),
                  PropertyOf(services, "s3", "endpoint_url"), PropertyOf(profile, "endpoint_url")});
  const auto is_on = [&](const char* property) {
    const std::string variable = "AWS_" + absl::AsciiStrToUpper(property);
    return absl::EqualsIgnoreCase(
        FirstGiven({Setting(variable.c_str()), PropertyOf(profile, property)}), "true");
  };
  settings.host_prefix = absl::StrCat(is_on("use_fips_endpoint") ? "s3-fips." : "s3.",
                                      is_on("use_dualstack_endpoint") ? "dualstack." : "");
  if (!url.empty() && !is_on("ignore_configured_endpoint_urls")) {
    const absl::StatusOr<Endpoint> endpoint = Endpoint::Parse(url);
    SK_RETURN_IF_ERROR(Annotate(endpoint.status(), "AWS_ENDPOINT_URL"));
    settings.endpoint = *endpoint;
  }
  settings.region = FirstGiven({Setting("AWS_REGION"), Setting("AWS_DEFAULT_REGION"),
                                PropertyOf(profile, "region"), "us-east-1"});
  if (!IsRegionName(settings.region)) return Invalid(Quoted(settings.region), " is not a region");
  settings.addressing_style = FirstGiven(
      {Setting("AWS_S3_ADDRESSING_STYLE"), PropertyOf(profile, "s3", "addressing_style")});
  settings.ca_file = FirstGiven({Setting("AWS_CA_BUNDLE"), PropertyOf(profile, "ca_bundle")});
  for (const char* name : {"sso_session", "sso_start_url", "login_session", "mfa_serial"}) {
    if (PropertyOf(profile, name).empty() || !Setting("AWS_ACCESS_KEY_ID").empty()) continue;
    settings.credentials_problem = absl::UnauthenticatedError(absl::StrCat(
        "the AWS profile ", Quoted(settings.profile), " has ", name, ", which Shardkeep does not ",
        "support; use a profile whose credential_process is `aws configure export-credentials`"));
  }
  return settings;
}

}  // namespace shardkeep
