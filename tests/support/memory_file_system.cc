#include "tests/support/memory_file_system.h"

#include <algorithm>

#include "absl/strings/str_split.h"
#include "common/base/status.h"
#include "common/store/location.h"

namespace shardkeep {

struct MemoryFileSystem::Node {
  // The last durable edit of a name.
  struct Safe {
    NodePtr node;
    uint64_t time = 0;
  };

  FileKind kind;
  uint64_t inode = 0;
  uint64_t changed_at = 0;
  std::string bytes = {};
  bool finished = false;
  std::map<std::string, NodePtr, std::less<>> names = {};
  std::map<std::string, Safe> safe_names = {};
};

class MemoryFileSystem::Writable : public WritableFile {
 public:
  Writable(MemoryFileSystem& storage, std::string path, NodePtr node)
      : storage_(storage), path_(std::move(path)), node_(std::move(node)) {}

  absl::Status WriteAt(uint64_t offset, absl::string_view bytes) override {
    node_->bytes.resize(std::max<size_t>(node_->bytes.size(), offset + bytes.size()));
    node_->bytes.replace(offset, bytes.size(), bytes.data(), bytes.size());
    node_->finished = false;
    return storage_.Tell(Change::kWritten, path_);
  }
  absl::Status Finish() override {
    node_->finished = true;
    return storage_.Tell(Change::kSynced, path_);
  }

 private:
  MemoryFileSystem& storage_;
  const std::string path_;
  const NodePtr node_;
};

class MemoryFileSystem::Readable : public ReadableFile {
 public:
  explicit Readable(NodePtr node) : node_(std::move(node)), size_(node_->bytes.size()) {}

  uint64_t size() const override { return size_; }
  absl::Status ReadAt(uint64_t offset, absl::Span<char> out, Caching /*caching*/) override {
    if (offset > size_ || out.size() > size_ - offset) return Damaged("the file is truncated");
    node_->bytes.copy(out.data(), out.size(), offset);
    return absl::OkStatus();
  }

 private:
  const NodePtr node_;
  const uint64_t size_;
};

MemoryFileSystem::MemoryFileSystem() : root_(std::make_shared<Node>(Node{FileKind::kFolder})) {}

MemoryFileSystem::NodePtr MemoryFileSystem::Survivor(const Node& node,
                                                     const std::vector<const Edit*>& lucky) {
  auto copy = std::make_shared<Node>(Node{node.kind, node.inode, node.changed_at, node.bytes});
  // An unfinished file gets the worst outcome: it keeps its size and loses its contents.
  if (!node.finished) copy->bytes.assign(node.bytes.size(), '\0');
  copy->finished = true;
  std::map<std::string, Node::Safe> names = node.safe_names;
  for (const Edit* edit : lucky) {
    if (edit->folder.get() == &node && edit->time > names[edit->name].time) {
      names[edit->name] = {edit->node, edit->time};
    }
  }
  for (const auto& [name, safe] : names) {
    if (safe.node) copy->safe_names[name] = {copy->names[name] = Survivor(*safe.node, lucky)};
  }
  return copy;
}

MemoryFileSystem MemoryFileSystem::AfterPowerLoss(const Luck& luck) const {
  std::vector<const Edit*> lucky;
  for (size_t i = 0; i < unsynced_.size(); ++i) {
    if (!luck(i)) continue;
    for (const Edit& edit : unsynced_[i]) lucky.push_back(&edit);
  }
  MemoryFileSystem after;
  after.root_ = Survivor(*root_, lucky);
  after.time_ = time_;
  return after;
}

void MemoryFileSystem::LosePower(const Luck& luck) {
  root_ = AfterPowerLoss(luck).root_;
  unsynced_.clear();
}

std::vector<std::string> MemoryFileSystem::Walk(const std::string& folder) {
  std::vector<std::string> paths;
  for (const FolderEntry& entry : List(folder).value_or(std::vector<FolderEntry>())) {
    const std::vector<std::string> below = Walk(paths.emplace_back(JoinPath(folder, entry.name)));
    paths.insert(paths.end(), below.begin(), below.end());
  }
  return paths;
}

absl::StatusOr<MemoryFileSystem::NodePtr> MemoryFileSystem::Find(const std::string& path) const {
  const NodePtr* node = &root_;
  for (const absl::string_view name : absl::StrSplit(path, '/', absl::SkipEmpty())) {
    if ((*node)->kind != FileKind::kFolder) return absl::ErrnoToStatus(ENOTDIR, path);
    const auto found = (*node)->names.find(name);
    if (found == (*node)->names.end()) return absl::NotFoundError(path + " does not exist");
    node = &found->second;
  }
  return *node;
}

absl::StatusOr<MemoryFileSystem::NodePtr> MemoryFileSystem::Find(const std::string& path,
                                                                 FileKind kind) const {
  SK_ASSIGN_OR_RETURN(NodePtr node, Find(path));
  if (node->kind == kind) return node;
  return absl::ErrnoToStatus(kind == FileKind::kFolder ? ENOTDIR : EISDIR, path);
}

void MemoryFileSystem::Apply(std::vector<Edit> edits) {
  for (Edit& edit : edits) {
    edit.time = edit.folder->changed_at = ++time_;
    edit.folder->names.erase(edit.name);
    if (edit.node) edit.folder->names[edit.name] = edit.node;
  }
  unsynced_.push_back(std::move(edits));
}

absl::Status MemoryFileSystem::Tell(Change change, const std::string& path) const {
  if (observer_) observer_(change, path);
  return absl::OkStatus();
}

absl::StatusOr<MemoryFileSystem::NodePtr> MemoryFileSystem::Make(const std::string& path,
                                                                 FileKind kind) {
  SK_ASSIGN_OR_RETURN(const NodePtr folder, Find(ParentPath(path), FileKind::kFolder));
  if (Find(path).ok()) return absl::ErrnoToStatus(EEXIST, path);
  ++time_;
  auto node = std::make_shared<Node>(Node{kind, time_, time_});
  Apply({{folder, std::string(BaseName(path)), node}});
  SK_RETURN_IF_ERROR(Tell(Change::kMade, path));
  return node;
}

absl::Status MemoryFileSystem::Remove(const std::string& path, FileKind kind) {
  SK_ASSIGN_OR_RETURN(const NodePtr node, Find(path, kind));
  if (!node->names.empty()) return absl::ErrnoToStatus(ENOTEMPTY, path);
  Apply({{*Find(ParentPath(path)), std::string(BaseName(path)), nullptr}});
  return Tell(Change::kRemoved, path);
}

absl::StatusOr<std::unique_ptr<WritableFile>> MemoryFileSystem::CreateFile(const std::string& path,
                                                                           uint64_t /*size_bytes*/,
                                                                           Readers /*readers*/) {
  SK_ASSIGN_OR_RETURN(NodePtr node, Make(path, FileKind::kFile));
  return std::make_unique<Writable>(*this, path, std::move(node));
}

absl::StatusOr<std::unique_ptr<ReadableFile>> MemoryFileSystem::OpenFile(const std::string& path) {
  SK_ASSIGN_OR_RETURN(NodePtr node, Find(path, FileKind::kFile));
  return std::make_unique<Readable>(std::move(node));
}

absl::StatusOr<FileInfo> MemoryFileSystem::Stat(const std::string& path) {
  SK_ASSIGN_OR_RETURN(const NodePtr node, Find(path));
  const absl::Time time = absl::FromUnixNanos(static_cast<int64_t>(node->changed_at));
  return FileInfo{node->kind, node->bytes.size(),
                  absl::StrCat(node->inode, ":", node->changed_at, ";"), time, time};
}

absl::StatusOr<std::vector<FolderEntry>> MemoryFileSystem::List(const std::string& folder) {
  SK_ASSIGN_OR_RETURN(const NodePtr node, Find(folder, FileKind::kFolder));
  std::vector<FolderEntry> entries;
  for (const auto& [name, child] : node->names) entries.push_back({name, child->kind});
  return entries;
}

absl::Status MemoryFileSystem::MakeFolder(const std::string& path) {
  return Make(path, FileKind::kFolder).status();
}

absl::Status MemoryFileSystem::SyncFolder(const std::string& path) {
  SK_ASSIGN_OR_RETURN(const NodePtr folder, Find(path, FileKind::kFolder));
  std::erase_if(unsynced_, [&](const std::vector<Edit>& edits) {
    const bool whole = edits.back().folder == folder;
    for (const Edit& edit : edits) {
      if (!whole && edit.folder != folder) continue;
      Node::Safe& safe = edit.folder->safe_names[edit.name];
      if (edit.time > safe.time) safe = {edit.node, edit.time};
    }
    return whole;
  });
  return Tell(Change::kSynced, path);
}

absl::Status MemoryFileSystem::Share(const std::string& from, const std::string& to) {
  SK_ASSIGN_OR_RETURN(const NodePtr node, Find(from, FileKind::kFile));
  SK_ASSIGN_OR_RETURN(const NodePtr folder, Find(ParentPath(to), FileKind::kFolder));
  if (Find(to).ok()) return absl::AlreadyExistsError(to + " exists");
  Apply({{folder, std::string(BaseName(to)), node}});
  return Tell(Change::kMade, to);
}

absl::Status MemoryFileSystem::Rename(const std::string& from, const std::string& to) {
  SK_ASSIGN_OR_RETURN(const NodePtr node, Find(from, FileKind::kFile));
  SK_ASSIGN_OR_RETURN(const NodePtr folder, Find(ParentPath(to), FileKind::kFolder));
  Apply({{*Find(ParentPath(from)), std::string(BaseName(from)), nullptr},
         {folder, std::string(BaseName(to)), node}});
  return Tell(Change::kPublished, to);
}

absl::Status MemoryFileSystem::RemoveFile(const std::string& path) {
  return Remove(path, FileKind::kFile);
}

absl::Status MemoryFileSystem::RemoveFolder(const std::string& path) {
  return Remove(path, FileKind::kFolder);
}

}  // namespace shardkeep
