"""What the commands read and write: pictures, masks, archives, journals and references."""
