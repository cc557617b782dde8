# Writes OUTPUT, the definition of PageFiles(), from the files in FOLDER.
file(GLOB names RELATIVE ${FOLDER} ${FOLDER}/*)
foreach(name ${names})
  file(READ ${FOLDER}/${name} text)
  string(APPEND entries "      {\"${name}\", R\"page(${text})page\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"server/http/page_files.h\"

const std::map<std::string, std::string>& shardkeep::PageFiles() {
  static const auto* const files = new std::map<std::string, std::string>{\n${entries}  };
  return *files;
}
")
