#include "readers/bytes/files.h"

#include "readers/bytes/launch.h"
#include "readers/bytes/parts.h"
#include "readers/intern.h"
#include "util/table.h"

#include <dirent.h>
#include <errno.h>

struct known_file {
    const char *identity;
    UT_hash_handle hh;
};

static bool is_directory(const char *path)
{
    struct stat status;
    return strcmp(path, "-") != 0 && stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

/* A log whose target is on a disk that is not mounted, say. */
static bool is_broken_link(const char *path)
{
    struct stat status;
    return stat(path, &status) != 0 && lstat(path, &status) == 0 && S_ISLNK(status.st_mode);
}

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

bool list_files(const char *path, struct log_files *found)
{
    if (!is_directory(path)) {
        list_launch_logs(path, found);
        return true;
    }
    struct dirent **entries;
    int count = scandir(path, &entries, is_visible, versionsort);
    if (count < 0)
        return false;
    for (int i = 0; i < count; i++) {
        const char *inner =
            intern_and_free(allocate_formatted("%s%s%s", path, ends_with(path, "/") ? "" : "/", entries[i]->d_name));
        if (is_superseded_by_restart(inner)) {
            if (!find_owning_log(inner) && !find_current_file(inner))
                APPEND(found->omitted_paths, found->omitted_count, inner);
        } else if (is_regular(inner) || is_broken_link(inner))
            APPEND(found->files, found->count, ((struct log_file){inner, true}));
        free(entries[i]);
    }
    free(entries);
    return true;
}

static void add_path(struct session *session, const char *path, struct log_files *found)
{
    struct input directory = make_input(session, path);
    size_t before = found->count;
    if (!list_files(path, found))
        reject_input(&directory, "the directory cannot be read: %s.", strerror(errno));
    else if (found->count == before)
        reject_input(&directory, "the directory has no files. Directories inside it are not searched; name them too.");
    if (directory.error)
        session->reading->error = intern_string(directory.error);
    input_clear(&directory);
}

/* Not the inode, which a rotating log changes. */
const char *get_canonical_path(const char *path)
{
    char *real = strcmp(path, "-") == 0 ? NULL : realpath(path, NULL);
    return real ? intern_and_free(real) : path;
}

static bool is_known(struct known_file *known, const char *identity)
{
    struct known_file *file;
    HASH_FIND_PTR(known, &identity, file);
    return file != NULL;
}

/* True if the file was not known yet. */
static bool add_unique(struct known_file **known, const char *identity)
{
    if (is_known(*known, identity))
        return false;
    struct known_file *file = allocate_zeroed(1, sizeof *file);
    file->identity = identity;
    HASH_ADD_PTR(*known, identity, file);
    return true;
}

static bool add_unique_file(struct known_file **known, const char *path)
{
    struct stat status;
    if (!add_unique(known, get_canonical_path(path)))
        return false;
    if (!is_regular(path) || stat(path, &status) != 0 || status.st_nlink == 1)
        return true;
    return add_unique(known, intern_and_free(allocate_formatted("inode %ju:%ju", (uintmax_t)status.st_dev,
                                                                (uintmax_t)status.st_ino)));
}

static void keep_each_log_once(struct log_files *found)
{
    struct known_file *listed = NULL;
    for (size_t i = 0; i < found->count; i++) {
        struct log_file *file = &found->files[i];
        const char *log = find_owning_log(file->path);
        file->path = log ? log : file->path;
        add_unique(&listed, get_canonical_path(file->path));
    }
    struct known_file *kept = NULL;
    size_t count = 0;
    for (size_t i = 0; i < found->count; i++) {
        const char *newer = find_current_file(found->files[i].path);
        if (!(newer && is_known(listed, get_canonical_path(newer))) && add_unique_file(&kept, found->files[i].path))
            found->files[count++] = found->files[i];
    }
    found->count = count;
    TABLE_CLEAR(listed, free);
    TABLE_CLEAR(kept, free);
}

void put_dumps_last(struct log_files *found)
{
    struct log_files dumps = {0};
    size_t count = 0;
    for (size_t i = 0; i < found->count; i++) {
        if (read_log_header(found->files[i].path).is_dump)
            APPEND(dumps.files, dumps.count, found->files[i]);
        else
            found->files[count++] = found->files[i];
    }
    for (size_t i = 0; i < dumps.count; i++)
        found->files[count++] = dumps.files[i];
    free(dumps.files);
}

static void warn_of_omitted_logs(struct session *session, const struct log_files *found)
{
    struct known_file *known = NULL;
    for (size_t i = 0; found->omitted_count && i < found->count; i++)
        add_unique(&known, get_canonical_path(found->files[i].path));
    const char *first_path = NULL;
    size_t count = 0;
    for (size_t i = 0; i < found->omitted_count; i++) {
        if (add_unique(&known, get_canonical_path(found->omitted_paths[i])) && count++ == 0)
            first_path = found->omitted_paths[i];
    }
    TABLE_CLEAR(known, free);
    if (!first_path)
        return;
    struct input input = make_input(session, first_path);
    if (count == 1)
        add_warning(&input, "it is the log of another launch, so it is not read unless you name it.");
    else
        add_warning(&input, "it and %zu more are logs of other launches, so they are not read unless you name them.",
                    count - 1);
    input_clear(&input);
}

void log_files_clear(struct log_files *found)
{
    free(found->files);
    free((void *)found->omitted_paths);
    free((void *)found->listing.names);
}

void gather_files(struct session *session, char *const *paths, size_t path_count, struct log_files *found)
{
    for (size_t i = 0; i < path_count && !session->reading->error; i++)
        add_path(session, paths[i], found);
    keep_each_log_once(found);
    warn_of_omitted_logs(session, found);
    if (found->count > 1)
        put_dumps_last(found);
    for (size_t i = 0; session->reading->progress && i < found->count; i++)
        session->bytes_total += get_log_size(found->files[i].path);
}
