//! Lists a crate's public items from its source, since rustdoc's JSON needs a nightly toolchain.
//!
//! The lint `unreachable_pub` makes `pub` mean public. Items have no paths, so that they can move between files: the
//! lines of `mod` and `use` pin those. What a macro generates is not seen.

use std::collections::BTreeSet;
use std::path::Path;

use quote::ToTokens;
use syn::{Attribute, Fields, FnArg, ImplItem, Item, Signature, TraitItem, UseTree, Visibility};

#[derive(Default)]
struct Items {
    lines: BTreeSet<String>,
    types: BTreeSet<String>,
    /// Each with the name of the type that it belongs to, which may not be public.
    members: Vec<(String, String)>,
}

pub(crate) fn of(root: &Path) -> BTreeSet<String> {
    let mut items = Items::default();
    items.read(root, "");
    let members = items.members.into_iter().filter(|(owner, _)| items.types.contains(owner));
    items.lines.into_iter().chain(members.map(|(_, line)| line)).collect()
}

fn text(tokens: &impl ToTokens) -> String {
    let tight = [" :: ", " < ", " > ", " >", "& ", " ,", " :", " ;", "* ", "? ", " (", "-> "];
    let tighten = |text: String, spaced: &str| match spaced {
        " > " => text.replace(spaced, "> "),
        "-> " => text.replace("->", " -> "),
        _ => text.replace(spaced, spaced.trim()),
    };
    let text = tight.into_iter().fold(tokens.to_token_stream().to_string(), tighten);
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn has(attrs: &[Attribute], wanted: &str) -> bool {
    attrs.iter().any(|attr| text(&attr.meta) == wanted)
}

fn is_public(visibility: &Visibility, attrs: &[Attribute]) -> bool {
    matches!(visibility, Visibility::Public(_)) && !has(attrs, "doc(hidden)")
}

/// Without the names of the parameters.
fn signature(signature: &Signature) -> String {
    let Signature { constness, unsafety, ident, generics, inputs, output, .. } = signature;
    let input = |input: &FnArg| match input {
        FnArg::Receiver(receiver) => text(&receiver.ty),
        FnArg::Typed(typed) => text(&typed.ty),
    };
    let (inputs, bounds) = (inputs.iter().map(input).collect::<Vec<_>>().join(", "), &generics.where_clause);
    let (start, end) = (quote::quote!(#constness #unsafety fn #ident #generics), quote::quote!(#output #bounds));
    format!("{}({inputs}) {}", text(&start), text(&end)).trim_end().into()
}

fn used_names(tree: &UseTree) -> Vec<String> {
    match tree {
        UseTree::Path(path) => used_names(&path.tree),
        UseTree::Group(group) => group.items.iter().flat_map(used_names).collect(),
        UseTree::Rename(rename) => vec![text(&rename.rename)],
        _ => vec![text(tree)],
    }
}

impl Items {
    /// `module` is the public path of the file, or `?` if it has none.
    fn read(&mut self, file: &Path, module: &str) {
        let is_root = file.ends_with("lib.rs") || file.ends_with("mod.rs");
        let folder = if is_root { file.parent().unwrap().into() } else { file.with_extension("") };
        for item in syn::parse_file(&std::fs::read_to_string(file).unwrap()).unwrap().items {
            self.add(&item, &folder, module);
        }
    }

    fn add(&mut self, item: &Item, folder: &Path, module: &str) {
        match item {
            Item::Mod(it) if !has(&it.attrs, "cfg(test)") && !has(&it.attrs, "doc(hidden)") => {
                let is_named = is_public(&it.vis, &it.attrs) && module != "?";
                let path = if is_named { format!("{module}{}::", it.ident) } else { "?".into() };
                self.lines.extend(is_named.then(|| format!("mod {module}{}", it.ident)));
                let files = [format!("{}.rs", it.ident), format!("{}/mod.rs", it.ident)].map(|name| folder.join(name));
                match &it.content {
                    Some((_, items)) => items.iter().for_each(|item| self.add(item, folder, &path)),
                    None => files.iter().filter(|file| file.exists()).for_each(|file| self.read(file, &path)),
                }
            }
            Item::Use(it) if is_public(&it.vis, &it.attrs) && module != "?" => {
                self.lines.extend(used_names(&it.tree).iter().map(|name| format!("use {module}{name}")));
            }
            Item::Fn(it) if is_public(&it.vis, &it.attrs) => _ = self.lines.insert(signature(&it.sig)),
            Item::Const(it) if is_public(&it.vis, &it.attrs) => {
                self.lines.insert(format!("const {}: {}", it.ident, text(&it.ty)));
            }
            Item::Type(it) if is_public(&it.vis, &it.attrs) => {
                self.lines.insert(format!("type {}{} = {}", it.ident, text(&it.generics), text(&it.ty)));
            }
            Item::Macro(it) if has(&it.attrs, "macro_export") && !has(&it.attrs, "doc(hidden)") => {
                self.lines.insert(format!("macro {}", text(&it.ident)));
            }
            Item::Struct(it) if is_public(&it.vis, &it.attrs) => {
                self.add_type("struct", &it.ident, &it.generics, &it.attrs);
                self.add_fields(&text(&it.ident), &it.fields, false);
            }
            Item::Enum(it) if is_public(&it.vis, &it.attrs) => {
                self.add_type("enum", &it.ident, &it.generics, &it.attrs);
                let names: Vec<_> =
                    it.variants.iter().map(|variant| format!("{}::{}", it.ident, variant.ident)).collect();
                names.iter().zip(&it.variants).for_each(|(name, variant)| self.add_fields(name, &variant.fields, true));
                // A variant can be added only where no `match` can list them all.
                self.lines.extend(if has(&it.attrs, "non_exhaustive") { names } else { vec![names.join(" | ")] });
            }
            Item::Trait(it) if is_public(&it.vis, &it.attrs) => self.add_trait(it),
            Item::Impl(it) => self.add_impl(it),
            _ => {}
        }
    }

    fn add_type(&mut self, kind: &str, name: &syn::Ident, generics: &syn::Generics, attrs: &[Attribute]) {
        self.types.insert(text(name));
        self.lines.insert(format!("{kind} {name}{}", text(generics)));
        for attr in attrs.iter().filter(|attr| attr.path().is_ident("derive")) {
            let traits = text(&attr.meta.require_list().unwrap().tokens);
            self.lines.extend(traits.split(", ").map(|derived| format!("{name}: {derived}")));
        }
    }

    fn add_fields(&mut self, owner: &str, fields: &Fields, are_public: bool) {
        let public = fields.iter().zip(fields.members()).filter(|(it, _)| are_public || is_public(&it.vis, &it.attrs));
        self.lines.extend(public.map(|(field, name)| format!("{owner}.{}: {}", text(&name), text(&field.ty))));
    }

    fn add_trait(&mut self, it: &syn::ItemTrait) {
        let mut required = Vec::new();
        for item in &it.items {
            match item {
                TraitItem::Fn(function) if !has(&function.attrs, "doc(hidden)") => {
                    required.extend(function.default.is_none().then(|| text(&function.sig.ident)));
                    self.lines.insert(format!("{}: {}", it.ident, signature(&function.sig)));
                }
                TraitItem::Const(constant) if constant.default.is_none() => required.push(text(&constant.ident)),
                TraitItem::Type(associated) => required.push(text(&associated.ident)),
                _ => {}
            }
        }
        let syn::ItemTrait { unsafety, ident, generics, colon_token, supertraits, .. } = it;
        let head = text(&quote::quote!(#unsafety trait #ident #generics #colon_token #supertraits));
        self.lines.insert(format!("{head} requires ({})", required.join(", ")));
    }

    fn add_impl(&mut self, it: &syn::ItemImpl) {
        let target = text(&it.self_ty);
        let owner = target.split('<').next().unwrap().rsplit([':', '&', ' ']).next().unwrap().to_owned();
        if let Some((_, name, _)) = it.trait_.as_ref().filter(|(_, name, _)| !name.is_ident("Drop")) {
            return self.members.push((owner, format!("{target}: {}", text(name.segments.last().unwrap()))));
        }
        for item in &it.items {
            let line = match item {
                ImplItem::Fn(it) if is_public(&it.vis, &it.attrs) => signature(&it.sig),
                ImplItem::Const(it) if is_public(&it.vis, &it.attrs) => format!("const {}: {}", it.ident, text(&it.ty)),
                _ => continue,
            };
            self.members.push((owner.clone(), format!("{target}: {line}")));
        }
    }
}
