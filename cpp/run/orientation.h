#pragma once

#include <string_view>

#include "picture.h"

namespace adm_run {

// EXIF's number, from 1 to 8, for how a picture is turned. It looks where Pillow looks: in the eXIf
// chunk, in ImageMagick's text form of that, and in XMP.
int orientation_of(std::string_view exif_chunk, const Record& texts);

// The picture as it is meant to be seen.
Input upright(const Input& stored, int orientation);

}  // namespace adm_run
